import ssl
import subprocess

import pytest

from buddy.core.errors import ModelError
from support.running import needs


@needs("openssl")
async def test_a_private_authority_is_trusted_only_once_named(model, dial, monkeypatch):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        " -keyout key.pem -out cert.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    model._server.socket = context.wrap_socket(model._server.socket, server_side=True)
    model.script("Hi")
    url = model.url.replace("http", "https")

    with pytest.raises(ModelError, match=r"Cannot verify.*SSL_CERT_FILE"):
        await dial(base_url=url).ask()
    monkeypatch.setenv("SSL_CERT_FILE", "missing.pem")
    with pytest.raises(ModelError, match=r"Cannot prepare.*SSL_CERT_FILE"):
        await dial(base_url=url).ask()
    monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
    assert (await dial(base_url=url).ask()).text == "Hi"
