"""Remote files against a server that fails, pages, asks for tokens and repeats secrets."""

import base64
import itertools
import json
import random
import ssl
import threading

from faulty_server import Server
from loopback import BUILD, CLOSED, files, main, names, refusal, run

DATA = random.Random(1).randbytes(18_000_001)
SMALL = DATA[:1_500_000]


def test_reading_resumes_in_mid_file_and_fetches_no_byte_twice(folder):
    faults = itertools.cycle([503, "cut", "drop", "cut", 429, "part", "cut", None])
    with Server({"a b/é+?.bin": DATA}, faults) as server:
        files("copy", "gs://b/a b/é+?.bin", folder / "got")
        assert (folder / "got").read_bytes() == DATA
        assert server.sent < len(DATA) + 10_000


def test_a_stalled_server_is_asked_again(_):
    with Server({"x": b"abc"}, ["stall"]):
        assert files("read", "gs://b/x", 0, 9, COHORT_TIMEOUT_SECONDS=1) == b"abc"


def test_ranges(_):
    spans = [(17_999_990, 100), (5, 3), (9_000_000, 10), (len(DATA), 4), (2**62, 1)]
    with Server({"x": DATA, "empty": b""}) as server:
        for path in "gs://b/x", f"{server.url}/x":
            got = files("read", path, *itertools.chain(*spans))
            assert got == b"".join(DATA[at : at + size] for at, size in spans)
            assert files("inspect", path) == b"file 18000001"
        assert server.sent < 2_000_000
        assert files("read", "gs://b/x", 7, 20_000_000) == DATA[7:]
        assert files("read", "gs://b/empty", 0, 5) == b""


def test_servers_without_ranges_or_lengths(_):
    for gives_length, faults in (True, ["cut", 500]), (False, []):
        with Server({"x": SMALL, "empty": b""}, faults) as server:
            server.gives_ranges, server.gives_length = False, gives_length
            got = files("read", f"{server.url}/x", 1_400_000, 200_000, 3, 4)
            assert got == SMALL[1_400_000:] + SMALL[3:7]
            assert files("read", f"{server.url}/empty", 0, 1) == b""


def test_without_ranges_only_reading_on_copies_the_file(folder):
    nowhere = {"TMPDIR": folder / "none"}
    with Server({"x": SMALL, "short": SMALL[:900]}, ["cut"]) as server:
        server.gives_ranges = False
        assert files("read", f"{server.url}/short", 0, 1000, **nowhere) == SMALL[:900]
        assert files("read", f"{server.url}/x", 3, 4, **nowhere) == SMALL[3:7]
        assert "temporary file" in refusal("read", f"{server.url}/x", 0, len(SMALL), **nowhere)
        assert files("read", f"{server.url}/x", 0, len(SMALL), TMPDIR=folder) == SMALL
    assert not list(folder.iterdir())


def test_a_file_that_is_replaced_is_not_mixed_with_its_successor(folder):
    def replace_after_one():
        yield None
        server.generation += 1

    with Server({"x": SMALL}, replace_after_one()) as server:
        assert "gs://b/x: was replaced" in refusal("copy", "gs://b/x", folder / "got")
    assert not list(folder.iterdir())


def test_what_is_not_tried_again_and_when_trying_ends(_):
    with Server() as server:
        assert "gs://b/x: cannot open it: No such file" in refusal("read", "gs://b/x")
        assert len(server.requests) == 1
    with Server({"x": SMALL}, itertools.repeat(503)) as server:
        assert "answered 503 (tried several times)" in refusal("read", "gs://b/x")
        assert len(server.requests) == 10
    assert "connect" in refusal("read", f"http://{CLOSED}/x")
    assert "starts with gs://" in refusal("read", "s3://b/x")
    assert "a bucket's name" in refusal("read", "gs://B?/x")
    assert "is a folder" in refusal("read", "gs://b/x/")
    assert "can only be read" in refusal("check", f"http://{CLOSED}/x")


def test_listing_in_pages(_):
    shards = [f"train-{i:02}" for i in range(11)]
    objects = {f"d/{name}": b"1" for name in [*shards, "", ".hidden", "cat/1", "dog/2", "dog/3"]}
    with Server(objects | {"dd": b""}, itertools.cycle([None, 500, "cut"])):
        assert names("list", "gs://b/d") == names("list", "gs://b/d/") == shards
        assert names("folders", "gs://b/d") == ["cat", "dog"]
        assert names("list", "gs://b") == ["dd"]
        assert names("list", "gs://b/nothing") == []
        assert names("glob", "gs://b/d/*") == [f"gs://b/d/{name}" for name in shards]
        assert names("glob", "gs://b/?/*/[12]") == ["gs://b/d/cat/1", "gs://b/d/dog/2"]
        assert files("inspect", "gs://b/d/dog") == b"folder 0"
        assert files("inspect", "gs://b/d/do") == b"missing 0"


def test_each_request_of_an_upload_may_fail(folder):
    (folder / "x").write_bytes(DATA)
    for fault, position in itertools.product([503, "drop", "cut", "part"], range(4)):
        with Server(faults=[None] * position + [fault]) as server:
            files("copy", folder / "x", "gs://b/x")
            assert server.objects == {"x": DATA}, (fault, position)
            assert server.received < len(DATA) + (8 << 20) + 100


def test_an_upload_that_does_not_finish_changes_nothing(folder):
    (folder / "x").write_bytes(DATA)
    with Server({"x": b"old"}) as server:
        files("abandon", folder / "x", "gs://b/x")
        files("check", "gs://b/x")
        assert not server.uploads
        server.faults = itertools.chain([None, None], itertools.repeat(503))
        message = refusal("copy", folder / "x", "gs://b/x")
        assert "gs://b/x: cannot write it" in message and "SECRET" not in message
        server.faults = iter([403])
        assert "access is denied" in refusal("check", "gs://b/x")
        assert server.objects == {"x": b"old"}


def test_an_upload_that_the_server_loses_starts_again(folder):
    for data, position in (SMALL, 0), (DATA, 0), (DATA, 1), (DATA, 2), (DATA, 3):
        (folder / "x").write_bytes(data)
        for faults in [404], [410, None, 410]:
            with Server(faults=[None] * position + faults) as server:
                files("copy", folder / "x", "gs://b/x")
                assert server.objects == {"x": data}, (position, faults)
    with Server(faults=itertools.cycle([None, None, 410])) as server:
        assert "lost the upload (410)" in refusal("copy", folder / "x", "gs://b/x")
        assert len(server.requests) == 12 and not server.objects
    with Server() as server:
        files("copy", folder / "x", "gs://b/x", TMPDIR=folder / "none")
        server.faults = iter([None, None, 404])
        assert "lost the" in refusal("copy", folder / "x", "gs://b/y", TMPDIR=folder / "none")
        assert server.objects == {"x": DATA}


def test_a_model_that_cannot_be_uploaded_stays_here(folder):
    (folder / "a.csv").write_text("a,label\n" + "1.5,0\n2.5,1\n" * 20)
    train = ["env", "-C", folder, BUILD / "cohort", "train", "auto", "--data", "a.csv"]
    # The first two requests check that the object can be written.
    with Server(faults=itertools.chain([None, None], itertools.repeat(410))):
        assert "410" in run(*train, "--output", "gs://b/m.keras", status=1).stderr
    run(BUILD / "cohort", "summary", folder / "m-trained.keras")


def test_a_denied_listing_is_no_empty_folder(_):
    with Server({"d/a.csv": b"a,label\n1,0\n"}) as server:
        server.denies_listing = True
        for job, path in ("inspect", "d"), ("list", "d"), ("folders", "d"), ("glob", "d/*"):
            assert "access is denied" in refusal(job, f"gs://b/{path}")
        for words in ["data", "info"], ["summary"]:
            message = run(BUILD / "cohort", *words, "gs://b/d", status=1).stderr
            assert "access is denied" in message, message
        run(BUILD / "cohort", "data", "info", "gs://b/d/a.csv")


def user_file(folder, server):
    path = folder / "application_default_credentials.json"
    fields = {"type": "authorized_user", "client_id": "id", "client_secret": "SECRET&="}
    fields |= {"refresh_token": "1//SECRET", "quota_project_id": "payer"}
    path.write_text(json.dumps(fields | {"token_uri": f"{server.url}/token"}))
    return path


def test_a_public_bucket_needs_no_credentials(_):
    with Server({"x": b"abc"}) as server:
        assert files("read", "gs://b/x", 0, 3) == b"abc"
        assert "Authorization" not in server.requests[0][2]
        server.is_private = True
        assert "gcloud auth application-default login" in refusal("read", "gs://b/x")


def test_user_credentials(folder):
    with Server({"x": SMALL}, [503]) as server:
        server.is_private = True
        user_file(folder, server)
        assert files("read", "gs://b/x", 0, len(SMALL), CLOUDSDK_CONFIG=folder) == SMALL
        wanted = {"grant_type": "refresh_token", "client_id": "id", "client_secret": "SECRET&="}
        assert server.grants == [wanted | {"refresh_token": "1//SECRET"}]
        assert server.requests[-1][2]["x-goog-user-project"] == "payer"


def test_a_key_file_gives_a_signature_that_openssl_accepts(folder):
    key, path = folder / "key.pem", folder / "key.json"
    run("openssl", "genpkey", "-algorithm", "RSA", "-out", key)
    with Server({"x": b"abc"}) as server:
        server.is_private = True
        fields = {"type": "service_account", "client_email": "me@example.test"}
        fields |= {"private_key": key.read_text(), "token_uri": f"{server.url}/token"}
        path.write_text(json.dumps(fields))
        assert files("read", "gs://b/x", 0, 3, GOOGLE_APPLICATION_CREDENTIALS=path) == b"abc"
        path.write_text(json.dumps(fields | {"private_key": "SECRET"}))
        message = refusal("read", "gs://b/x", GOOGLE_APPLICATION_CREDENTIALS=path)
        assert "key.json" in message and "not an RSA key" in message and "SECRET" not in message
        message = refusal("read", "gs://b/x", GOOGLE_APPLICATION_CREDENTIALS=path.read_text())
        assert "must be the path" in message and "SECRET" not in message
    (grant,) = server.grants
    assert grant["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
    header, claims, signature = (
        base64.urlsafe_b64decode(part + "==") for part in grant["assertion"].split(".")
    )
    claims = json.loads(claims)
    assert json.loads(header)["alg"] == "RS256" and claims["exp"] == claims["iat"] + 3600
    assert (claims["iss"], claims["aud"]) == (fields["client_email"], fields["token_uri"])
    (folder / "signature").write_bytes(signature)
    (folder / "signed").write_text(grant["assertion"].rpartition(".")[0])
    verify = ["-prverify", key, "-signature", folder / "signature", folder / "signed"]
    run("openssl", "dgst", "-sha256", *verify)


def test_the_machines_token_is_renewed_when_it_ends_or_is_refused(_):
    for life, faults in (0, []), (3600, [None, None, 401]):
        with Server({"x": SMALL}, faults) as server:
            server.is_private, server.token_life = True, life
            assert files("read", "gs://b/x", 0, len(SMALL), GCE_METADATA_HOST=server.host) == SMALL
            assert len(server.tokens) == 2


def test_a_late_metadata_server_is_waited_for_once_a_token_is_needed(_):
    with Server({"x": b"abc"}) as bucket:
        late = Server(faults=["drop"] * 6)
        threading.Thread(target=late.serve_forever, args=(0.01,), daemon=True).start()
        assert files("read", "gs://b/x", 0, 3, GCE_METADATA_HOST=late.host) == b"abc"
        assert len(late.requests) == 1
        bucket.is_private, bucket.tokens = True, late.tokens
        assert files("read", "gs://b/x", 0, 3, GCE_METADATA_HOST=late.host) == b"abc"
        assert len(late.requests) == 7
        late.shutdown()


def test_tokens_go_to_the_bucket_alone(folder):
    with Server({"x": b"abc"}) as server:
        given = {"GOOGLE_APPLICATION_CREDENTIALS": user_file(folder, server)}
        assert files("read", f"{server.url}/x", 0, 3, **given) == b"abc"
        assert files("read", "gs://b/x", 0, 3, STORAGE_EMULATOR_HOST=server.host, **given) == b"abc"
        assert not server.tokens


def test_no_secret_is_in_a_message(folder):
    with Server() as server:
        given = {"GOOGLE_APPLICATION_CREDENTIALS": user_file(folder, server)}
        server.is_private = True
        for faults in [400], [None, 403], [None, 400], [None, 401, None, 401]:
            server.faults = iter(faults)
            message = refusal("read", "gs://b/x", **given)
            assert "gs://b/x: cannot open it" in message and "SECRET" not in message, message
        server.faults = iter([403])
        assert "no storage.objects.get access" in refusal("read", "gs://b/x")
        message = refusal("read", f"http://me:SECRET@{server.host}/x?signature=SECRET")
        assert message.startswith(f"{server.url}/x: cannot open it") and "SECRET" not in message


def test_https_checks_the_certificate(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", key]
    run("openssl", "req", "-x509", *new_key, *subject, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with Server({"x": b"abc"}) as plain, Server({"x": SMALL}, tls=tls) as server:
        assert "certificate" in refusal("read", f"{server.url}/x")
        moved = f"{server.url}/moved?to="
        assert files("read", moved + "/x", 0, len(SMALL), SSL_CERT_FILE=certificate) == SMALL
        assert "protocol" in refusal("read", f"{moved}{plain.url}/x", SSL_CERT_FILE=certificate)
        assert not plain.requests


main()
