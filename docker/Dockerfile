# One image for the web server and the workers. Build it from the checkout's root:
#   docker build -f docker/Dockerfile -t argand-lab .
FROM python:3.14-slim AS build
RUN pip install --no-cache-dir "uv>=0.14"
ENV UV_PROJECT_ENVIRONMENT=/opt/argand UV_COMPILE_BYTECODE=1 UV_PYTHON_DOWNLOADS=never
WORKDIR /source
# The dependencies come first, so that a change of code reuses their layer.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-build --no-dev --extra gymnasium --no-install-workspace
COPY . .
RUN uv sync --frozen --no-dev --extra gymnasium --no-editable
RUN find docker/plugins -name "*.whl" -exec uv pip install --python /opt/argand {} +

FROM python:3.14-slim
RUN useradd --create-home --uid 10001 argand && install -d -o argand -g argand -m 700 /data
COPY --from=build /opt/argand /opt/argand
ENV PATH=/opt/argand/bin:$PATH ARGAND_HOME=/data
USER argand
WORKDIR /data
# Compiled now, so that a new worker on the same kind of processor starts at once.
RUN python -c "import agents.run; agents.run.preload_kernels()"
EXPOSE 8000
ENTRYPOINT ["argand-lab"]
CMD ["web", "--host", "0.0.0.0"]
