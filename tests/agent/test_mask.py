"""The mask, however the output is cut into pieces."""

from __future__ import annotations

import random
import tempfile
import unittest
from pathlib import Path

from vm.mask import Masker
from vm.plain import PlainStream
from vm.result import result_fields

TOKEN = "hf_Zq8xWv3KpLm9TnB4cYd7"


def masked(secrets: list[str], pieces: list[bytes]) -> bytes:
    plain, masker = PlainStream(), Masker(secret.encode() for secret in secrets)
    shown = b"".join(masker.feed(plain.feed(piece)) for piece in pieces)
    return shown + masker.feed(plain.finish()) + masker.finish()


class Mask(unittest.TestCase):
    def check(self, secrets: list[str], output: str, expected: str) -> None:
        text = output.encode()
        cuts = [[text[:at], text[at:]] for at in range(len(text) + 1)]
        for pieces in [*cuts, [bytes([byte]) for byte in text]]:
            self.assertEqual(masked(secrets, pieces).decode(), expected, pieces)

    def test_a_value_is_masked_whole_trimmed_and_by_its_lines(self) -> None:
        key, glob = "{\n  first-line-Qw3\r\n  second-line-Er5\n}\n", 'p*[a-z]?&\\w"d\n'
        secrets = [TOKEN, f"{TOKEN}-and-Kx7more", key, glob, "", " \n"]
        self.check(secrets, f"visible {TOKEN} {TOKEN}-and-Kx7more {glob}{key}", "visible *** *** ***\n***\n")
        self.check(secrets, "> {\n> first-line-Qw3\n> second-line-Er5\n> }\n", "> {\n> ***\n> ***\n> }\n")

    def test_pieces_between_quotes_are_masked(self) -> None:
        self.check(["Tr0ub4dor'horse-staple"], "+ : 'Tr0ub4dor'\\''horse-staple'\n", "+ : '***'\\''***'\n")
        self.check(['{"key": "sk-0123456789abcdef"}'], "key sk-0123456789abcdef\n", "key ***\n")

    def test_values_that_overlap_are_masked_as_one(self) -> None:
        self.check(["Kx7-shared", "shared-Qw3", "xyxy"], "Kx7-shared-Qw3 xyxyxy\n", "*** ***\n")
        self.check(["ends-in-user", "user:hunter2@db"], "ends-in-user:hunter", "***")

    def test_json_and_url_escapes_are_masked(self) -> None:
        output = 'p%40s%22s%5C%2F%C3%A9 p@s\\"s\\\\/é p@s\\"s\\\\/\\u00e9\n'
        self.check(['p@s"s\\/é'], output, "*** *** ***\n")

    def test_codes_inside_a_value_do_not_hide_it(self) -> None:
        for code in ["\x1b[m\x1b[K", "\x1b[38;5;1m", "\x1b(B", "\x1b]8;;http://a\x1b\\", "\x1b]0;a\a", "\0", "\b"]:
            self.check([TOKEN], f"T=\x1b[01;31mhf_{code}{TOKEN[3:]}\n", "T=***\n")

    def test_an_escape_that_is_left_open_swallows_nothing(self) -> None:
        self.check([], "\x1b]x\nTraceback\a\n\x1b]y", "]x\nTraceback\n]y")

    def test_no_byte_of_a_value_shows_where_the_output_ends(self) -> None:
        for length in range(1, len(TOKEN)):
            self.check([TOKEN], f"token: {TOKEN[:length]}", "token: ***")
        self.check([TOKEN], "hf_ is a prefix\n", "hf_ is a prefix\n")

    def test_it_masks_just_the_bytes_that_are_in_a_value(self) -> None:
        chance = random.Random(1)

        def word(longest: int) -> str:
            return "".join(chance.choices("ab", k=chance.randint(1, longest)))

        for _ in range(300):
            secrets, text = [word(6), word(6)], word(25) + "."
            spans = [range(at, at + len(it)) for it in secrets for at in range(len(text)) if text.startswith(it, at)]
            marked = "".join(" " if any(at in span for span in spans) else it for at, it in enumerate(text))
            self.check(secrets, text, "***" * marked.startswith(" ") + "***".join(marked.split()))


class Result(unittest.TestCase):
    def fields(self, content: bytes) -> dict[str, str]:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(content)
            return result_fields(Path(file.name), Masker([TOKEN.encode(), b"12345678", b"zz"]))

    def test_an_object_is_kept_as_it_was_written_but_for_secrets(self) -> None:
        self.assertEqual(self.fields(b'{"loss": 1.50}\n'), {"result": '{"loss": 1.50}'})
        self.assertEqual(self.fields(b'{"a": "%s"}' % TOKEN.encode()), {"result": '{"a": "***"}'})
        self.assertEqual(self.fields(b'{"a": "\\u0068%s"}' % TOKEN[1:].encode()), {"result": '{"a":"***"}'})
        self.assertEqual(len(self.fields(b'{"a":"%s"}' % (b"x" * 2040))["result"]), 2048)

    def test_anything_else_is_refused_with_its_cause(self) -> None:
        cases = {
            b"": "is not JSON",
            b"loss=1": "is not JSON",
            b"[1]": "is not a JSON object",
            b'{"loss": NaN}': "has no NaN",
            b'{"a": "\xff"}': "not UTF-8",
            b"[" * 2000: "is not JSON",
            b'{"a":"%s"}' % (b"x" * 2041): "larger than 2048 bytes",
            b'{"a":"%s"}' % (b"zz." * 600): "masked it is larger",
            b'{"pin": 12345678}': "has the value of a Secret",
        }
        for content, cause in cases.items():
            fields = self.fields(content)
            self.assertEqual(list(fields), ["resultError"])
            self.assertIn(cause, fields["resultError"])
