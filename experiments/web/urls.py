from django.contrib.auth.views import LogoutView
from django.urls import path
from django.views.generic import RedirectView

from experiments.web import assets
from experiments.web.views import (
    accounts,
    comparison,
    environments,
    experiment_detail,
    experiment_list,
    replay,
    session_api,
    studies,
    submission,
    workers,
)

urlpatterns = [
    path("", experiment_list.show_experiment_list, name="history"),
    path("experiments/", RedirectView.as_view(pattern_name="history", query_string=True)),
    path("experiments/new/", submission.create_experiment, name="new_experiment"),
    path("experiments/<int:id>/", experiment_detail.show_experiment, name="experiment"),
    path("experiments/<int:id>/baselines/", experiment_detail.serve_baselines, name="baselines"),
    path("experiments/<int:id>/replay/", replay.show_replay, name="replay"),
    path(
        "experiments/<int:id>/environment/",
        environments.show_experiment_environment,
        name="experiment_environment",
    ),
    path("experiments/<int:id>/<slug:action>/", experiment_detail.run_experiment_action),
    path("compare/", comparison.show_comparison, name="comparison"),
    path("studies/", studies.show_study_list, name="studies"),
    path("studies/new/", submission.create_study, name="new_study"),
    path("studies/<int:id>/", studies.show_study, name="study"),
    path("studies/<int:id>/<slug:action>/", studies.run_study_action),
    path("environments/", environments.show_environment_list, name="environments"),
    path("environments/new/", environments.create_environment, name="new_environment"),
    path("environments/<str:name>/", environments.show_environment, name="environment"),
    path("environments/<str:name>/edit/", environments.edit_environment, name="edit_environment"),
    path(
        "environments/<str:name>/delete/",
        environments.delete_environment,
        name="delete_environment",
    ),
    path("workers/", workers.show_worker_list, name="workers"),
    path("tokens/", accounts.manage_tokens, name="tokens"),
    path("tokens/<int:id>/revoke/", accounts.revoke_token, name="revoke_token"),
    path("password/", accounts.change_password, name="password"),
    path("login/", accounts.ThrottledLoginView.as_view(), name="login"),
    path("logout/", LogoutView.as_view(), name="logout"),
    path("data/<path:api_path>", session_api.serve_session_api),
    path("assets/<slug:version>/<str:name>", assets.serve_asset, name="asset"),
]
