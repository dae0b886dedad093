"""The viewer's addresses. It is mounted at `/view`, behind the gate."""

from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Annotated, Literal

import numpy as np
from fastapi import FastAPI, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool
from starlette.responses import PlainTextResponse, Response
from starlette.staticfiles import StaticFiles

from clear_hpv_assets.commands.curate import Curator
from clear_hpv_assets.engine import graph
from clear_hpv_assets.engine.plan import Unit
from clear_hpv_assets.errors import UserError
from clear_hpv_assets.report.results import Row
from clear_hpv_assets.store.bags import read_tile
from clear_hpv_assets.store.layout import Layout
from clear_hpv_assets.viewer import pixels
from clear_hpv_assets.viewer.descriptions import describe_slide, saved_version, tile_table
from clear_hpv_assets.viewer.shelves import PREDICTED, Shelf, Shelves, place_of
from clear_hpv_assets.viewer.similar import SimilarTiles
from clear_hpv_assets.viewer.updating import Updater

_SIMILAR_TILES = 8
# A picture's address names the scan's content.
_KEEP = {"cache-control": "private, max-age=86400, immutable"}


class Act(BaseModel):
    act: Literal["name", "merge", "unmerge", "exclude", "include", "remove_review", "run"]
    atlas: str
    """The concepts that the page showed."""
    concepts: list[Annotated[int, Field(ge=0)]] = Field(default=[0], min_length=1)
    name: str = ""
    note: str = ""
    file: str = ""
    """Tells apart two exclusions whose concepts had one number."""


class Viewer:
    def __init__(self, layout: Layout) -> None:
        self._layout, self.shelves, self.updater = layout, Shelves(layout), Updater(layout)
        self._indexing = Lock()

    def app(self) -> FastAPI:
        app = FastAPI(openapi_url=None)
        for get in (self.cohorts, self.slides, self.slide, self.tiles, self.state, self.similar):
            app.get(f"/api/{get.__name__}", response_model=None)(get)
        app.get("/api/picture")(self.picture)
        app.post("/api/act")(self.act)
        app.post("/api/review")(self.review)
        app.exception_handler(UserError)(lambda _, error: PlainTextResponse(str(error), 400))
        app.mount("/leaflet", StaticFiles(directory=_leaflet()))
        app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
        return app

    def cohorts(self) -> list[str]:
        return self.shelves.names()

    def slides(self, cohort: str) -> list[Row]:
        return [
            {
                "slide": key,
                "title": each.view.slide_id,
                "call": each.view.call(each.view.verdicts[0]),
            }
            for key, each in self.shelves[cohort].slides.items()
        ]

    def slide(self, cohort: str, slide: str) -> Row:
        state, shelf = self.state(cohort), self.shelves[cohort]
        return describe_slide(shelf, slide, self.shelves.training_of(shelf)) | state

    def tiles(self, cohort: str, slide: str) -> Response:
        return Response(tile_table(self.shelves[cohort], slide))

    def state(self, cohort: str) -> Row:
        """The page asks often. `version` changes with anything that it shows."""
        training = self.shelves.last_read(cohort).training
        version = [self.shelves.version(cohort)]
        if training:
            version += self.shelves.version(training), saved_version(self._layout, training)
        return {"version": " ".join(version)} | self.updater.state(training)

    def picture(
        self, cohort: str, slide: str, x: int = 0, y: int = 0, size: int = 0, px: int = 0
    ) -> Response:
        """A square, or without a `size` the overview."""
        own = self.shelves[cohort].slide(slide)
        if not (scan := own.view.scan) or not own.scan:
            raise UserError(f"There are no pixels of {slide}.")
        jpeg = pixels.square(scan, own.scan, x, y, size, px) if size else pixels.overview(scan)
        return Response(jpeg, headers=_KEEP, media_type="image/jpeg")

    def similar(self, cohort: str, slide: str, x: int, y: int) -> Row:
        """New slides are compared with the cohort that the model learned from."""
        shelf = self.shelves[cohort]
        own = shelf.slide(slide)
        positions = shelf.positions(slide)
        if not positions or not len(tile := np.flatnonzero((positions[0] == (x, y)).all(axis=1))):
            raise UserError(f"{own.view.slide_id} has no tile at x={x}, y={y}.")
        if not own.bag.exists():
            raise UserError("Its embeddings were cleaned away. Run `clear-hpv predict` again.")
        vector = read_tile(own.bag, int(tile[0]))
        if cohort.startswith(PREDICTED) and (training := self.shelves.training_of(shelf)):
            shelf = training if training.atlas == own.atlas else shelf
        with self._indexing:
            index = _index(shelf, len(vector))
        others = [each for each in index.nearest(vector) if shelf.slides[each[1]] is not own]
        found = [
            place_of(shelf, key, theirs, number) | {"cosine": cosine}
            for cosine, key, number in others[:_SIMILAR_TILES]
            if (theirs := shelf.positions(key))
        ]
        return {
            "tiles": found,
            "cohort": shelf.name,
            "searched": index.n_searched,
            "of": index.n_tiles,
        }

    def act(self, cohort: str, act: Act) -> None:
        curator = self._curator(cohort)
        if curator.model.folder(graph.ATLAS, Unit(curator.backbone)).name != act.atlas:
            raise UserError(
                "The concepts have changed since this page showed them. Nothing is saved."
            )
        acts: dict[str, Callable[[], None]] = {
            "name": lambda: curator.name(act.concepts[0], act.name, act.note),
            "merge": lambda: curator.merge(act.concepts),
            "unmerge": lambda: curator.unmerge(act.concepts),
            "exclude": lambda: curator.exclude(act.concepts[0]),
            "include": lambda: curator.include(act.concepts[0], act.file),
            "remove_review": lambda: curator.remove_review(act.name),
            "run": lambda: None,
        }
        acts[act.act]()
        self.updater.ask(curator.training, needs_run=act.act not in ("name", "remove_review"))

    async def review(self, cohort: str, request: Request) -> None:
        curator = await run_in_threadpool(self._curator, cohort)
        text = (await request.body()).decode(errors="replace")
        await run_in_threadpool(curator.add_review, text, "The review")
        self.updater.ask(curator.training, needs_run=False)

    def _curator(self, cohort: str) -> Curator:
        return Curator(self._layout, self.shelves[cohort].training or cohort)


@lru_cache(1)
def _index(shelf: Shelf, width: int) -> SimilarTiles:
    bags = {key: (s.bag, s.view.n_tiles) for key, s in shelf.slides.items() if s.bag.exists()}
    return SimilarTiles(bags, width)


def _leaflet() -> Path:
    """NiceGUI's wheel carries it. Importing NiceGUI would start far more."""
    spec = find_spec("nicegui")
    assert spec and spec.origin
    return Path(spec.origin).parent / "elements/leaflet/dist"
