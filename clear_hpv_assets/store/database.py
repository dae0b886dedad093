"""`results.duckdb`: the same views, for any DuckDB client."""

from filelock import FileLock

from clear_hpv_assets.store.files import atomic_path, read_json, write_json
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.store.publication import Publication, save_publication, visible_publications
from clear_hpv_assets.store.views import literal, open_database, view_definitions


def publish(layout: Layout, publication: Publication) -> None:
    save_publication(layout, publication)
    refresh_database(layout)


def refresh_database(layout: Layout) -> None:
    """Rewrite the file if its views are out of date. Open clients keep the file that they have."""
    written = layout.results / ".views.json"
    with FileLock(layout.lock("database")):
        definitions = view_definitions(layout, visible_publications(layout), for_old_clients=True)
        size = layout.database.stat().st_size if layout.database.exists() else None
        if read_json(written) == [definitions, size]:
            return
        with atomic_path(layout.database, durable=True) as partial, open_database(layout) as db:
            # An old storage version, so that old clients open it too.
            db.execute(f"ATTACH {literal(partial)} AS results (STORAGE_VERSION 'v1.0.0')")
            db.execute(f"USE results; BEGIN; {definitions} COMMIT; USE memory; DETACH results")
        write_json(written, [definitions, layout.database.stat().st_size])
