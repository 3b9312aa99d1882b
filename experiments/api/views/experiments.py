"""Experiments, and their verification and replay jobs."""

from functools import partial

from django.http import StreamingHttpResponse
from pydantic import Field
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from agents.validation import parse_model
from experiments import services
from experiments.api.conditional import (
    ETAG_PARAMETER,
    IF_MATCH_PARAMETER,
    get_if_match,
    respond_with_etag,
)
from experiments.api.downloads import ARCHIVE_RESPONSES, stream_archive
from experiments.api.polling import wait_for_job
from experiments.api.request_parsing import (
    IDEMPOTENCY_KEY_PARAMETER,
    get_body,
    get_request_user,
    run_request_once,
)
from experiments.api.views.results import ExperimentResultsMixin
from experiments.api.views.search import ExperimentSearchMixin
from experiments.api.viewsets import ResourceViewSet, declare_operation
from experiments.archives.writer import archive_experiment
from experiments.core.base_schemas import QueryParams
from experiments.core.errors import NotFoundError
from experiments.core.metadata import Metadata
from experiments.execution import jobs
from experiments.models import ACTIVE_STATUSES, Experiment, Job
from experiments.schemas import (
    ExperimentResponse,
    JobResponse,
    ReplayResponse,
    VerificationResponse,
    serialize_experiment,
    serialize_job,
    serialize_replay,
    serialize_verification,
)
from experiments.specs import ExperimentSpec

_JOB_WAIT_SECONDS = 10


class VerificationQueryParams(QueryParams):
    job: int | None = Field(None, ge=1)
    """The `id` that the POST returned."""


class ExperimentViewSet(ExperimentSearchMixin, ExperimentResultsMixin, ResourceViewSet):
    @declare_operation(
        headers=[IDEMPOTENCY_KEY_PARAMETER, ETAG_PARAMETER],
        body=ExperimentSpec,
        responses={201: ExperimentResponse},
    )
    def create(self, request: Request) -> Response:
        """Submit an experiment."""
        pk = run_request_once(request, services.submit_experiment)
        experiment = services.get_experiment(pk, include_deleted=True)
        return respond_with_etag(serialize_experiment(experiment), f"{request.path}{pk}/")

    @declare_operation(headers=[ETAG_PARAMETER], responses=ExperimentResponse)
    def retrieve(self, request: Request, id: int) -> Response:
        """Get an experiment with its progress and summary."""
        return respond_with_etag(serialize_experiment(services.get_experiment(id)))

    @declare_operation(
        headers=[IF_MATCH_PARAMETER, ETAG_PARAMETER], body=Metadata, responses=ExperimentResponse
    )
    def partial_update(self, request: Request, id: int) -> Response:
        """Change an experiment's name, tags or notes."""
        experiment = services.update_experiment_metadata(
            get_request_user(request), id, get_body(request), get_if_match(request)
        )
        return respond_with_etag(serialize_experiment(experiment))

    @declare_operation(headers=[IF_MATCH_PARAMETER], responses={204: None})
    def destroy(self, request: Request, id: int) -> Response:
        """Stop and delete an experiment. It can be restored until it is purged."""
        services.delete_experiment(get_request_user(request), id, get_if_match(request))
        return Response(status=204)

    @declare_operation(responses=ExperimentResponse)
    @action(["POST"], detail=True)
    def cancel(self, request: Request, id: int) -> Response:
        """Cancel an experiment and keep its completed trials.

        Its unfinished verifications and replays are cancelled too.
        """
        experiment = services.cancel_experiment(get_request_user(request), id)
        return Response(serialize_experiment(experiment))

    @declare_operation(responses=ExperimentResponse)
    @action(["POST"], detail=True)
    def resume(self, request: Request, id: int) -> Response:
        """Resume a cancelled or failed experiment."""
        experiment = services.resume_experiment(get_request_user(request), id)
        return Response(serialize_experiment(experiment))

    @declare_operation(
        headers=[IDEMPOTENCY_KEY_PARAMETER],
        body=services.ExtendRequest,
        responses=ExperimentResponse,
    )
    @action(["POST"], detail=True)
    def extend(self, request: Request, id: int) -> Response:
        """Add trials. The results equal those of an experiment submitted with the new total."""
        run_request_once(request, lambda user, data: services.extend_experiment(user, id, data))
        return Response(serialize_experiment(services.get_experiment(id)))

    @declare_operation(responses=ExperimentResponse)
    @action(["POST"], detail=True)
    def restore(self, request: Request, id: int) -> Response:
        """Restore a deleted experiment."""
        experiment = services.restore_experiment(get_request_user(request), id)
        return Response(serialize_experiment(experiment))

    @declare_operation(query=VerificationQueryParams, responses=VerificationResponse)
    @action(detail=True, url_path="verify")
    def get_verification(
        self, request: Request, id: int, params: VerificationQueryParams
    ) -> Response:
        """Get a verification, by default the latest that any user requested."""
        job = _get_verification_job(services.get_experiment(id), params.job)
        return Response(serialize_verification(job))

    @get_verification.mapping.post
    @declare_operation(
        body=jobs.VerifyRequest, responses={200: VerificationResponse, 202: VerificationResponse}
    )
    def create_verification(self, request: Request, id: int) -> Response:
        """Recompute a sample of trials and compare them bit for bit. After a 202, poll with GET."""
        body = parse_model(jobs.VerifyRequest, get_body(request))
        user, experiment = get_request_user(request), services.get_experiment(id)
        create_job = partial(jobs.request_verification, user, experiment, body)
        job = wait_for_job(request, create_job, _JOB_WAIT_SECONDS)
        return Response(serialize_verification(job), 202 if job.status in ACTIVE_STATUSES else 200)

    @declare_operation(responses={200: ReplayResponse, 202: ReplayResponse})
    @action(detail=True, url_path="trials/<int:trial>/episodes/<int:episode>/replay")
    def get_replay(self, request: Request, id: int, trial: int, episode: int) -> Response:
        """Replay an episode step by step, with the learned tables. After a 202, repeat the GET."""
        user, experiment = get_request_user(request), services.get_experiment(id)
        create_job = partial(jobs.request_replay, user, experiment, trial, episode)
        job = wait_for_job(request, create_job, _JOB_WAIT_SECONDS)
        return Response(serialize_replay(job), 202 if job.status in ACTIVE_STATUSES else 200)

    @declare_operation(responses=ARCHIVE_RESPONSES)
    def export_archive(self, request: Request, id: int) -> StreamingHttpResponse:
        """Archive an experiment with its environment and completed trials, for another lab."""
        return stream_archive(archive_experiment(services.get_experiment(id)), f"experiment-{id}")


class JobViewSet(ResourceViewSet):
    @declare_operation(responses=JobResponse)
    @action(["POST"], detail=True)
    def cancel(self, request: Request, id: int) -> Response:
        """Cancel an unfinished verification or replay, by the `id` in its response."""
        return Response(serialize_job(jobs.cancel_job(get_request_user(request), id)))


def _get_verification_job(experiment: Experiment, job_id: int | None) -> Job:
    if job_id is None:
        job = jobs.get_latest_verification(experiment)
    else:
        job = experiment.jobs.filter(kind=Job.Kind.VERIFY, pk=job_id).first()
    if job is None:
        reason = f"has no verification {job_id}" if job_id else "has not been verified yet"
        raise NotFoundError(f"Experiment {experiment.pk} {reason}.")
    return job
