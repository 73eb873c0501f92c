import base64
import sys

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flexiq_redis.model.codec import Codec, is_sealed
from flexiq_redis.model.errors import InvalidRequest, KeyMissing, UndecodablePayload
from flexiq_redis.model.keyring import Keyring

OLD = base64.b64encode(b"o" * 32).decode()
NEW = base64.b64encode(b"n" * 32).decode()


def holding(text):
    return Codec(keyring=Keyring.parse(text))


def test_sealed_payloads_hide_their_contents_and_come_back():
    codec = holding(f"k1:{OLD}")
    data = codec.encode_call(["card number", (1,)], None)
    assert is_sealed(data)
    assert b"card number" not in data
    assert data != codec.encode_call(["card number", (1,)], None)
    assert codec.decode_call(data) == (["card number", (1,)], {})
    assert codec.readable_call(data) == (["card number", [1]], {})
    assert codec.encode_value(None) == b""


def test_the_envelope_is_as_documented():
    data = holding(f"k1:{OLD}").encode_value(7)
    assert data[:5] == b"\xff\x01\x02k1"
    assert AESGCM(b"o" * 32).decrypt(data[5:17], data[17:], data[:5]) == b"7"


def test_the_first_key_seals_and_all_keys_open():
    rotated = holding(f"\ufeffk2:{NEW}, k1:{OLD},\r\n")
    assert rotated.keyring.ids == ("k2", "k1")
    assert rotated.decode_value(holding(f"k1:{OLD}").encode_value(1)) == 1
    assert rotated.decode_value(Codec().encode_value(1)) == 1
    for reader in (Codec(), holding(f"k1:{OLD}")):
        with pytest.raises(KeyMissing, match="'k2'"):
            reader.decode_call(rotated.encode_call([], None))


def test_text_passes_through_without_a_keyring():
    assert Codec().unseal(Codec().seal("ÿ".encode())) == "ÿ".encode()


def test_damage_and_wrong_keys_are_detected():
    codec = holding(f"k1:{OLD}")
    data = codec.seal(b"text")
    for damaged in (data[:-1] + bytes([data[-1] ^ 1]), data[:-1], data[:10], holding(f"k1:{NEW}").seal(b"")):
        with pytest.raises(UndecodablePayload):
            codec.unseal(damaged)


def test_fingerprints_are_stable_and_keyed():
    codecs = (holding(f"k:{OLD}"), holding(f"k:{OLD}"), holding(f"k:{NEW}"), Codec())
    first, again, *others = (codec.fingerprint([1], None) for codec in codecs)
    assert first == again
    assert first not in others


@pytest.mark.parametrize("text", ["", OLD, f"{OLD}:k1", f"k:{OLD[:24]}", f"k:{OLD}!", f"k:{OLD},k:{OLD}"])
def test_a_malformed_keyring_is_refused_without_showing_it(text):
    with pytest.raises(InvalidRequest, match="encryption key") as caught:
        Keyring.parse(text)
    assert OLD[:8] not in str(caught.value)


def test_repr_shows_only_ids():
    assert repr(Keyring.parse(f"k1:{OLD}")) == "Keyring(ids=('k1',))"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cryptography.hazmat.primitives.ciphers.aead", None)
    with pytest.raises(InvalidRequest, match=r"flexiq-redis\[crypto\]"):
        Keyring.parse(f"k1:{OLD}")
