"""The URLs under /api/v1/."""

from django.urls import path, re_path

from experiments.api.errors import serve_not_found
from experiments.api.views.archives import ArchiveViewSet
from experiments.api.views.catalog import AlgorithmViewSet, EnvironmentViewSet
from experiments.api.views.current_user import CurrentUserViewSet
from experiments.api.views.docs import serve_docs, serve_schema
from experiments.api.views.experiments import ExperimentViewSet, JobViewSet
from experiments.api.views.results import ComparisonViewSet
from experiments.api.views.search import LeaderboardViewSet
from experiments.api.views.studies import StudyViewSet
from experiments.api.views.workers import WorkerViewSet
from experiments.api.viewsets import Router

router = Router(use_regex_path=False)
router.register("experiments", ExperimentViewSet, "experiment")
router.register("jobs", JobViewSet, "job")
router.register("compare", ComparisonViewSet, "comparison")
router.register("leaderboard", LeaderboardViewSet, "leaderboard")
router.register("studies", StudyViewSet, "study")
router.register("archives", ArchiveViewSet, "archive")
router.register("algorithms", AlgorithmViewSet, "algorithm")
router.register("environments", EnvironmentViewSet, "environment")
router.register("workers", WorkerViewSet, "worker")
router.register("me", CurrentUserViewSet, "current-user")

urlpatterns = [
    *router.urls,
    path("schema/", serve_schema),
    path("docs/", serve_docs),
    re_path("", serve_not_found),
]
