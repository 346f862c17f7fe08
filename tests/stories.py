"""A small run with everything in it: folds, an eviction, the table, files, a note to the past and two branches."""

from types import SimpleNamespace

from samples import prose
from standin import Say, StandIn

from timeslip import Agent

_LOGS = {
    "api": "02:14:07 api-3 GET /checkout 504 upstream timed out after 30s\n",
    "payments": "02:13:58 payments-1 waiting for a connection: pool exhausted (20 of 20)\n",
    "db": "02:13:41 db-primary lock wait on orders_pkey, held by job reindex-7731\n",
    "cache": "02:14:02 cache-2 hit rate 97.1%, no evictions\n",
}
_NOTES = {
    "api": "api: /checkout returns 504 from 02:14, always waiting on payments.",
    "payments": "payments: its pool of 20 connections ran out at 02:13:58.",
    "db": "db: a reindex job held a lock on orders from 02:13:41.",
    "cache": "cache: healthy throughout.",
}


def incident(store, workspace):
    def read_log(service: str) -> str:
        """Read last night's log of a service."""
        return _LOGS[service] * 28

    def write_config(text: str) -> str:
        """Replace the configuration."""
        (workspace / "service.toml").write_text(text)
        return "Written."

    def calls(*made):
        return Say("", list(made))

    steps = []
    for service, note in _NOTES.items():
        steps += [calls(("read_log", {"service": service})), calls(("fold", {"note": note}))]
    steps += [calls(("update_table", {"rows": {"cause": "reindex lock on orders", "started": "02:13:41"}}))]
    steps += [
        "A reindex job locked the orders table at 02:13:41. Payments ran out of connections, and checkout timed out."
    ]
    steps += [calls(("write_config", {"text": "pool = 200\nreindex = 'blocking'\n"})), "I raised the pool to 200."]
    steps += [
        calls(
            ("write_config", {"text": "pool = 20\nreindex = 'concurrent'\n"}),
            ("update_table", {"rows": {"fix": "concurrent reindex"}}),
        )
    ]
    steps += ["The reindex now runs concurrently, so it takes no lock."]
    steps += [f"Draft {n}. {prose(560, n)}" for n in range(1, 7)]
    write_config("pool = 20\nreindex = 'blocking'\n")
    with StandIn(steps) as server:
        where = {"model": "openai/stand-in", "base_url": server.url, "store": store, "workspace": workspace}
        agent = Agent(**where, budget=4_000, tools=[read_log, write_config], system_prompt="You are on call.")
        found = agent.run_sync("Why did checkout fail last night?", timeline="incident")
        wrong = agent.run_sync("Try a bigger pool.", timeline="incident")
        agent.rewind(found.run_id, note="A bigger pool only hides the lock.", timeline="incident")
        right = agent.run_sync("Fix the reindex job instead.", timeline="incident")
        for n in range(1, 7):
            last = agent.run_sync(f"Write draft {n} of the report.", timeline="incident")
    return SimpleNamespace(found=found.run_id, wrong=wrong.run_id, right=right.run_id, last=last.run_id)
