"""LibreTranslate's API: translating, detecting and listing languages."""

from functools import partial

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from diji.server.bodies import checked, listed, read_json_or_form
from diji.server.detection import detect
from diji.server.directions import Directions
from diji.server.guards import check_key
from diji.server.settings import Settings
from diji.server.translations import Detecting, Translating, Translation
from diji.server.work import Work
from diji.tasks.requests import FLAGS

DETECTIONS, LEAST_CONFIDENCE = 3, 1


def routes(directions: Directions, settings: Settings) -> APIRouter:
    router, offers = APIRouter(), JSONResponse(directions.offers()).body

    async def read[Asked: Detecting](request: Request, kind: type[Asked]) -> Asked:
        values = await read_json_or_form(request, settings)
        check_key(request, settings, values.get("api_key"))
        return checked(kind, values)

    async def translate(request: Request) -> Response:
        asked = await read(request, Translating)
        with Work(request) as work:
            start = partial(Translation, directions, asked, work)
            translation = start() if asked.is_light else await run_in_threadpool(start)
            await work.finish()
        return translation.reply() if asked.is_light else await run_in_threadpool(translation.reply)

    router.add_route("/translate", translate, ["POST"])  # the busiest route, without FastAPI's cost for parameters

    @router.post("/detect")
    async def detect_language(request: Request) -> Response:
        asked = await read(request, Detecting)
        best, *others = await run_in_threadpool(detect, "\n".join(listed(asked.q)), directions.targets)
        return JSONResponse([best, *(one for one in others if one["confidence"] >= LEAST_CONFIDENCE)][:DETECTIONS])

    @router.get("/languages")
    async def languages() -> Response:
        return Response(offers, media_type="application/json")

    @router.get("/flags")
    async def flags() -> Response:
        return JSONResponse(FLAGS)

    @router.get("/health")
    async def health() -> Response:
        return JSONResponse({"status": "ok"})

    return router
