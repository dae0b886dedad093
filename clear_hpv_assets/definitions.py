"""What Dagster loads: the definitions of the current study."""

import dagster as dg

from clear_hpv_assets.defs.build import build_definitions
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.setup import open_study, set_up


@dg.definitions
def defs() -> dg.Definitions:
    layout = Layout.find()
    open_study(layout)
    set_up(layout)
    return build_definitions(layout)
