"""A support service that streams to many customers at once, and pays a refund only when a person has approved it.

Run this file for a demonstration, which needs no key and no network. For real use, give `service` your own model and
payments, and put your authentication in front: as it stands, anyone may approve anything.
"""

import asyncio
import json
import re

import httpx2
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

import timeslip
from timeslip import Agent, RunResult, TextDelta, TimeslipError
from timeslip.state import get_run_context
from timeslip.testing import ScriptedModel, call


def service(store, model, pay):
    """Nothing is kept in memory between requests, so any number of processes may serve one store."""

    def refund(order: int) -> str:
        """Refund an order."""
        # If we die while paying and the model asks again, the key is the same, so the bank knows not to pay twice.
        return pay(order, idempotency_key=get_run_context().call_key)

    agent = Agent(model=model, tools=[refund], approve=["refund"], store=store)

    async def message(request):
        body = await request.json()
        return streamed(agent(body["text"], timeline=request.path_params["name"]))

    async def decide(request):
        body = await request.json()
        return streamed(agent(parent_id=request.path_params["run_id"], decisions=body))

    def status(request):
        timeline = store.find(request.path_params["name"])
        if timeline is None:
            return JSONResponse({"error": "there is no such customer"}, 404)
        return JSONResponse(ending(timeline.last_run))

    return Starlette(
        routes=[
            Route("/customers/{name}", status),
            Route("/customers/{name}/messages", message, methods=["POST"]),
            Route("/runs/{run_id}/decisions", decide, methods=["POST"]),
        ]
    )


def streamed(run):
    """A line of JSON for each piece of text, and one for how the run ended."""

    async def lines():
        try:
            async for event in run:
                if isinstance(event, TextDelta):
                    yield json.dumps({"text": event.text}) + "\n"
                elif isinstance(event, RunResult):
                    yield json.dumps(ending(event)) + "\n"
        except TimeslipError as error:
            yield json.dumps({"error": str(error)}) + "\n"

    return StreamingResponse(lines(), media_type="application/x-ndjson")


def ending(run):
    pending = {waiting.id: f"{waiting.name} {waiting.arguments}" for waiting in run.pending}
    return {"run_id": run.run_id, "stop": run.stop, "pending": pending}


def clerk(request):
    """Stands in for a model: it asks to refund any order that is named, and reports what came of that."""
    last = request["messages"][-1]
    if last["role"] == "tool":
        return last["content"]
    if order := re.search(r"order (\d+)", last["content"]):
        return ["I will ask for a refund.", call("refund", order=int(order[1]))]
    return "Which order is it about?"


async def demonstrate():
    payments = {}

    def pay(order, idempotency_key):
        payments.setdefault(idempotency_key, order)
        return f"Order {order} is refunded."

    async def post(path, body):
        response = await client.post(path, json=body)
        print(response.text, end="")
        return json.loads(response.text.splitlines()[-1])

    async def customer(name, order, decision):
        paused = await post(f"/customers/{name}/messages", {"text": f"My order {order} arrived broken."})
        for _ in range(2):  # the button is pressed twice
            await post(f"/runs/{paused['run_id']}/decisions", dict.fromkeys(paused["pending"], decision))

    with timeslip.open(":memory:") as store:
        transport = httpx2.ASGITransport(service(store, ScriptedModel(clerk), pay))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
            await asyncio.gather(customer("first", 42, True), customer("second", 43, "It is out of warranty."))
    print("Orders refunded:", list(payments.values()))


if __name__ == "__main__":
    asyncio.run(demonstrate())
