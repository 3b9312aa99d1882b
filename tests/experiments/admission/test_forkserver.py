import gc

from django.core.handlers.wsgi import WSGIHandler

from experiments.admission import forkserver
from experiments.web import assets


def test_handlers_inherit_compressed_assets(db, client):
    assets._compress_asset.cache_clear()
    forkserver._preload_application(WSGIHandler())
    gc.unfreeze()
    miss_count = assets._compress_asset.cache_info().misses
    assert client.get(assets.get_asset_url("plotly.js")).status_code == 200
    assert assets._compress_asset.cache_info().misses == miss_count
