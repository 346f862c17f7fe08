"""The proxy that `timeslip run` starts."""

from sdk_clients import Client
from servers import serving
from standin import StandIn

from timeslip.api.store import forest_of
from timeslip.proxy.app import Policy
from timeslip.proxy.private import Destination, Private


def test_a_chatgpt_login_and_a_key_each_go_to_their_own_host(store):
    with StandIn(["From the API."], key="key") as api, StandIn(["From ChatGPT."], key="login") as chatgpt:
        destinations = {"codex": Destination(api.url, with_chatgpt=chatgpt.url)}
        with serving(Private(forest_of(store), destinations, Policy(), "secret")) as address:
            url = f"{address}/secret/codex"
            assert Client("responses", url, key="key").say("Hello.") == "From the API."
            signed_in = Client("responses", url, key="login", headers={"chatgpt-account-id": "a"})
            assert signed_in.say("Hello.") == "From ChatGPT."
