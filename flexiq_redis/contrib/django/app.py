"""What a worker loads: `flexiq-redis worker --app flexiq_redis.contrib.django.app`.

Importing it sets Django up and imports the `tasks` module of every installed app.
"""

import django
from django.apps import apps
from django.utils.module_loading import autodiscover_modules

from flexiq_redis.contrib.django.project import queue

__all__ = ["queue"]

if not apps.ready:
    django.setup()
autodiscover_modules("tasks")
