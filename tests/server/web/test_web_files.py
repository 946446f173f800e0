"""How the page's files are served. test_web_page.py uses the page."""

from pathlib import Path

from serving import Server

FOLDER = Path(__file__).resolve().parents[3] / "server" / "web"
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def test_each_file_is_served_without_a_key_and_under_the_policy(pawl, tiny_models):
    files = [path for path in FOLDER.iterdir() if path.suffix not in (".c", ".h")]
    with Server(pawl, tiny_models / "qwen2", "--threads", 1, "--api-key", "k") as server:
        for path in files:
            response = server.request("GET", "/" if path.stem == "index" else f"/web/{path.name}")

            assert (response.status, response.body) == (200, path.read_bytes())
            assert response.headers.get_content_type() == TYPES[path.suffix]
            assert response.headers["Content-Security-Policy"].startswith("default-src 'none';")
    assert {path.suffix for path in files} == set(TYPES)


def test_nothing_else_is(scripted):
    server = scripted()

    for path in "/web/", "/web/web.c", "/web/chat.js/", "/web/../Makefile":
        assert server.request("GET", path).status == 404
    assert server.request("HEAD", "/?from=a-bookmark").status == 200
    assert server.request("POST", "/").headers["Allow"] == "GET, HEAD"
