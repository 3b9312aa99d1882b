from django.urls import include, path

from experiments.api.views.monitoring import serve_health, serve_metrics

urlpatterns = [
    path("healthz", serve_health),
    path("metrics", serve_metrics),
    path("api/v1/", include("experiments.api.urls")),
    path("", include("experiments.web.urls")),
]
