"""TLS for the mock servers."""

import ssl

from command_line import call


def self_signed(certificate):
    """A server's TLS context for 127.0.0.1, whose certificate is written to that path."""
    key = certificate.with_suffix(".key")
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=mock"
    flags = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    call(*command.split(), *flags)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context
