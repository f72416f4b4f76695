"""moto's S3 server with fault injection. Prints its port, and serves until it is killed."""

import json
import logging
import re

from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

moto_application = create_backend_app("s3")
fault = {"count": 0}


@Request.application
def handle_request(request):
    if request.path == "/_fault":
        fault.update(json.loads(request.get_data()))
        return Response()
    request_line = f"{request.method} {request.full_path}"
    if fault["count"] and re.search(fault["pattern"], request_line):
        fault["count"] -= 1
        request.get_data()
        return Response(status=fault["status"])
    if "list-type" in request.args and "milliseconds" in request.args.get("prefix", ""):
        # As MinIO does. The Last-Modified header has only seconds.
        response = Response.from_app(moto_application, request.environ, buffered=True)
        response.set_data(response.get_data().replace(b".000Z<", b".789Z<"))
        return response
    return moto_application


if __name__ == "__main__":
    logging.disable()
    server = make_server("127.0.0.1", 0, handle_request, threaded=True)
    print(server.server_port, flush=True)
    server.serve_forever()
