import os

from django.core.wsgi import get_wsgi_application
from django.urls import get_resolver

from agents.learners import get_algorithms

os.environ["DJANGO_SETTINGS_MODULE"] = "experiments.settings"
application = get_wsgi_application()
# Import every view now, before the server forks, so that no request waits for it.
_ = get_resolver().url_patterns
get_algorithms()  # Likewise the plug-ins, so that every process has the same revisions.
