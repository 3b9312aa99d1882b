"""Django's settings. docs/guides/deployment.md lists the environment variables that they read."""

import os
import secrets
from urllib.parse import urlsplit

from django.utils.csp import CSP

from experiments.config import database, machine, server_urls
from experiments.config.data_directory import DataDirectory
from experiments.config.errors import DeploymentError

_home = DataDirectory.from_environment()

ARGAND_HOME = _home.path
# Nothing is signed before `up` or `web` has generated the installation's key.
SECRET_KEY = (
    os.environ.get("ARGAND_SECRET_KEY")
    or _home.read_file("secret-key")
    or secrets.token_urlsafe(48)
)
DEBUG = False

DATABASES = {"default": database.build_database_settings(server_urls.get_database_url(_home))}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
REDIS_URL = server_urls.get_redis_url(_home)

ALLOWED_HOSTS = machine.list_configured_hosts()
if _public_url := server_urls.get_public_url():
    ALLOWED_HOSTS.append(urlsplit(_public_url).hostname or "")
    CSRF_TRUSTED_ORIGINS = [_public_url]
if _public_url.startswith("https:"):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = [r"^healthz$"]
    # HSTS covers every port of a host, so it is brief, and off where the port shows a shared host.
    _default_hsts = "3600" if urlsplit(_public_url).port in (None, 443) else "0"
    _hsts = os.environ.get("ARGAND_HSTS_SECONDS", "").strip() or _default_hsts
    if not _hsts.isdecimal():
        raise DeploymentError(f"ARGAND_HSTS_SECONDS must be a whole number, not {_hsts!r}.")
    SECURE_HSTS_SECONDS = int(_hsts)
    # These require HSTS, its subdomains and its preload list, which bind other services too.
    SILENCED_SYSTEM_CHECKS = ["security.W004", "security.W005", "security.W021"]

INSTALLED_APPS = [
    "experiments",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.contrib.postgres",
    "rest_framework",
    "knox",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]
MIDDLEWARE = [
    "experiments.api.middleware.RequestLimitMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django.middleware.csp.ContentSecurityPolicyMiddleware",
    "experiments.web.middleware.OutageMiddleware",
]
SECURE_CSP = {
    "default-src": [CSP.NONE],
    "script-src": [CSP.SELF],
    "style-src": [CSP.SELF, CSP.UNSAFE_INLINE],  # Plotly and Swagger UI write inline styles.
    "img-src": [CSP.SELF, "data:", "blob:"],  # Plotly saves a chart through a blob.
    "connect-src": [CSP.SELF],
    "form-action": [CSP.SELF],
    "base-uri": [CSP.NONE],
    "frame-ancestors": [CSP.NONE],
}
ROOT_URLCONF = "experiments.urls"
WSGI_APPLICATION = "experiments.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "history"
LOGOUT_REDIRECT_URL = "login"
AUTHENTICATION_BACKENDS = ["experiments.accounts.login_throttle.ThrottledBackend"]
BEHIND_PROXY = bool(_public_url)

DATA_UPLOAD_MAX_MEMORY_SIZE = 32 * 2**20
MAX_BODY_BYTES_BY_PATH = {"/api/v1/archives/": 4 * 2**30}  # These go to disk, not to memory.
DATA_UPLOAD_MAX_NUMBER_FILES = 1

_rate = os.environ.get("ARGAND_REQUESTS_PER_MINUTE", "").strip() or "60000"
if not _rate.isdecimal():
    raise DeploymentError(
        f"ARGAND_REQUESTS_PER_MINUTE must be a whole number, or 0 for no limit, not {_rate!r}."
    )
REQUESTS_PER_MINUTE = int(_rate)

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["experiments.api.authentication.BearerTokenAuthentication"],
    "DEFAULT_THROTTLE_CLASSES": ["experiments.api.throttling.UserRateThrottle"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_PARSER_CLASSES": ["experiments.api.json_codec.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["experiments.api.json_codec.JSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "experiments.api.json_codec.JSONContentNegotiation",
    "DEFAULT_SCHEMA_CLASS": "experiments.api.openapi.AutoSchema",
    "DEFAULT_METADATA_CLASS": None,
    "EXCEPTION_HANDLER": "experiments.api.errors.handle_exception",
}
KNOX_TOKEN_MODEL = "knox.AuthToken"
SPECTACULAR_SETTINGS = {
    "TITLE": "Argand",
    "DESCRIPTION": "Experiments in reinforcement learning under partial observability.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_PATCH": False,
    "PREPROCESSING_HOOKS": ["experiments.api.openapi.filter_api_endpoints"],
    "POSTPROCESSING_HOOKS": [
        "experiments.api.openapi_unions.add_union_schemas",
        "experiments.api.openapi_names.rename_components",
    ],
}

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # Serve from the installed packages, without collectstatic.

TIME_ZONE = "UTC"
USE_I18N = False

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "filters": {
        "not_health": {
            "()": "django.utils.log.CallbackFilter",
            "callback": lambda record: record.args != ("Service Unavailable", "/healthz"),
        }
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "django": {"level": "ERROR"},  # Do not log 4xx responses.
        "django.request": {"filters": ["not_health"]},
        "experiments": {"level": "INFO"},
        "workers": {"level": "INFO"},
    },
}
