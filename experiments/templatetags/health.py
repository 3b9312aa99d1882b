from django import template

from experiments.monitoring.health import get_health

register = template.Library()
register.simple_tag(get_health)
