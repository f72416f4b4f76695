"""Runs in TFDV's environment, and replaces the requests in a JSON file with their responses."""

import json
import sys
from pathlib import Path

import tensorflow_data_validation as tfdv
from google.protobuf import text_format
from tensorflow_metadata.proto.v0.schema_pb2 import Schema
from tensorflow_metadata.proto.v0.statistics_pb2 import DatasetFeatureStatisticsList


def handle_request(request):
    def get_statistics(name):
        data = request.get(name)
        return data and DatasetFeatureStatisticsList.FromString(bytes.fromhex(data))

    if "schema" not in request:
        return tfdv.infer_schema(get_statistics("statistics"))
    anomalies = tfdv.validate_statistics(
        get_statistics("statistics"),
        text_format.Parse(request["schema"], Schema()),
        request.get("environment"),
        get_statistics("previous"),
        get_statistics("serving"),
    )
    anomalies.ClearField("baseline")
    return anomalies


file = Path(sys.argv[1])
requests = json.loads(file.read_text())
responses = {
    name: text_format.MessageToString(handle_request(request)) for name, request in requests.items()
}
file.write_text(json.dumps(responses))
