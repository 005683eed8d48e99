import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

import jaxility
from jaxility import JaxilityError, VerificationError
from jaxility.manifest import keygen


def test_the_first_build_makes_a_private_personal_key(home, tmp_path, monkeypatch, capsys):
    (tmp_path / "cache").symlink_to(home / "cache")
    monkeypatch.setenv("JAXILITY_HOME", str(tmp_path))
    first, second = (jaxility.build("cartpole", out=tmp_path / "out") for _ in range(2))
    assert capsys.readouterr().err.count("made your personal signing key") == 1
    assert ("personal signing key" in first.log, "personal" in second.log) == (True, False)

    key = tmp_path / "keys/personal.pem"
    assert key.stat().st_mode & 0o777 == 0o600
    secret = key.read_bytes().splitlines()[1]
    written = [path.read_bytes() for path in first.path.rglob("*") if path.is_file()]
    assert not any(secret in content for content in [*written, first.log.encode()])

    jaxility.verify(first.path)
    monkeypatch.setenv("JAXILITY_HOME", str(tmp_path / "a stranger"))
    with pytest.raises(VerificationError, match="trusted: none"):
        jaxility.verify(first.path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_keys_saved_on_windows_work(built, home, tmp_path, encoding):
    path, copy = built().path, tmp_path / "key.pem"
    copy.write_text("\n" + (home / "keys/personal.pub.pem").read_text(), encoding, newline="\r\n")
    assert jaxility.verify(path, trusted_keys=copy) == jaxility.verify(path)


def test_unusable_keys_are_named_and_never_quoted(tmp_path):
    def save(name, key, encryption):
        path = tmp_path / name
        path.write_bytes(key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, encryption))
        return path

    locked = save("a", ed25519.Ed25519PrivateKey.generate(), pem.BestAvailableEncryption(b"x"))
    curve = save("b", ec.generate_private_key(ec.SECP256R1()), pem.NoEncryption())
    for key, message in [
        (locked, "passphrase"),
        (curve, "not an Ed25519 key"),
        (keygen(tmp_path / "c.pem"), "is a public key"),
        (curve.read_text(), "not as its content"),
        (curve.read_bytes(), "not as its content"),
    ]:
        with pytest.raises(JaxilityError, match=message) as caught:
            jaxility.build("cartpole", out=tmp_path / "out", signing_key=key)
        assert curve.read_text().splitlines()[1] not in str(caught.value)
