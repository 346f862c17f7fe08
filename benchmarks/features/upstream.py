"""A provider that answers at once; or, given that one's address, a bare pass-through to it on the proxy's own stack."""

import json
import sys

import httpx2
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from benchmarks.features.logs import assistant, completion
from timeslip.serving import run

PATH = "/v1/chat/completions"
PIECES = ["Here is more of the answer. "] * 20
ANSWER = "".join(PIECES)
FINDS_NOTHING = "finds-nothing"  # a model whose list of findings is empty for every page


async def answer(request):
    body = await request.body()
    asked = json.loads(body)
    if not asked.get("stream"):
        return JSONResponse(completion(assistant(ANSWER), len(body) // 4))

    async def events():
        for piece in ["[]"] if asked["model"] == FINDS_NOTHING else PIECES:
            yield f"data: {json.dumps({'choices': [{'delta': {'content': piece}}]})}\n\n"
        yield 'data: {"choices": [{"delta": {}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'

    return StreamingResponse(events(), media_type="text/event-stream")


def passing_to(url):
    client = httpx2.AsyncClient(timeout=60)

    async def forward(request):
        outgoing = client.build_request("POST", url + PATH, content=await request.body())
        response = await client.send(outgoing, stream=True)
        return StreamingResponse(response.aiter_raw(), response.status_code, response.headers)

    return forward


if __name__ == "__main__":
    endpoint = passing_to(sys.argv[1]) if sys.argv[1:] else answer
    run(Starlette(routes=[Route(PATH, endpoint, methods=["POST"])]), "127.0.0.1", 0, lambda url: print(url, flush=True))
