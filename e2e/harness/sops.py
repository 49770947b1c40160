"""The real sops, with age identities that last for one run of the tests."""

import json
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from pyrage.x25519 import Identity

from kubefed_py.manifests.writer import to_yaml_stream
from kubefed_py.sandbox import binaries

VERSION = "3.13.1"
ONLY_DATA = "^(data|stringData)$"


@dataclass
class Sops:
    program: Path
    folder: Path
    identity: Identity = field(default_factory=Identity.generate)

    @classmethod
    async def fetch(cls, folder):
        # Silently, as a test would take the note for its command's output.
        programs = await binaries.fetch(f"sops-{VERSION}", [f"go-sops=={VERSION}"], lambda _: None)
        return cls(programs / "sops", folder)

    def encrypt(self, name, content, **rule):
        """Return the text of the file `name`. `rule` has the fields of a creation rule."""
        if "key_groups" not in rule:
            rule.setdefault("age", str(self.identity.to_public()))
        return self._run("encrypt", name, content, rule).decode()

    def manifests(self, *objects, **rule):
        """Return the objects as Flux's guide has them encrypted."""
        rule.setdefault("encrypted_regex", ONLY_DATA)
        return self.encrypt("objects.yaml", to_yaml_stream(objects), **rule)

    def decrypt(self, name, text):
        return self._run("decrypt", name, text, {})

    def _run(self, verb, name, content, rule):
        (self.folder / ".sops.yaml").write_text(json.dumps({"creation_rules": [rule]}))
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        env = {"SOPS_AGE_KEY": str(self.identity), "HOME": str(self.folder)}
        ended = subprocess.run(
            [self.program, verb, name], cwd=self.folder, env=env, capture_output=True, check=False
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout
