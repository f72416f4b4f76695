"""gcp-storage-emulator with decompressive transcoding. Prints its port, and serves until killed."""

import gzip
import socket
import threading

from gcp_storage_emulator.handlers import objects

download_stored_bytes = objects.download


def download_object(request, response, storage, *args, **kwargs):
    """GCS decompresses an object that has `Content-Encoding: gzip`, and ignores `Range`."""
    key = request.params["bucket_name"], request.params["object_id"]
    if "gzip-encoded" not in key[1]:
        download_stored_bytes(request, response, storage, *args, **kwargs)
        return
    response["x-guploader-response-body-transformations"] = "gunzipped"
    response.write_file(gzip.decompress(storage.get_file(*key)), content_type="text/plain")


def get_object(request, response, storage, *args, original=objects.get, **kwargs):
    key = request.params["bucket_name"], request.params["object_id"]
    if "gzip-encoded" in key[1] and key[1] in storage.objects.get(key[0], {}):
        storage.get_file_obj(*key)["contentEncoding"] = "gzip"
    original(request, response, storage, *args, **kwargs)


if __name__ == "__main__":
    objects.download, objects.get = download_object, get_object
    # The server's routes bind the handlers at import.
    from gcp_storage_emulator.server import create_server

    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket").start()
    print(port, flush=True)
    threading.Event().wait()
