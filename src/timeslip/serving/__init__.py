"""What the proxy and the viewer share: who may connect, and running a server."""
