"""Asks a gRPC server for its health."""
import sys

import grpc

SERVING = b"\x08\x01"

with grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials()) as channel:
    print("serving:", channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60) == SERVING)
