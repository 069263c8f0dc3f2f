"""Uses E2B's SDK with a domain, a key and a certificate to trust, and no URL."""

import urllib.request

from e2b import Sandbox, Template

with Sandbox.create() as box:
    box.files.write("index.html", "by name")
    assert urllib.request.urlopen(box.download_url("index.html")).read() == b"by name"
    box.commands.run("python3 -m http.server 8000", background=True).disconnect()
    box.commands.run("until curl -s localhost:8000; do sleep 0.1; done")
    assert urllib.request.urlopen("https://" + box.get_host(8000)).read() == b"by name"
assert Template.exists("base")
print("done")
