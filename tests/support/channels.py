"""One channel's releases in one repository, with a line of a test for each step."""

from drydock.oci.reference import Repository
from drydock.oci.registry import Remote
from drydock.project.workspace import Workspace
from drydock.records import build_records
from drydock.release.history import ReleaseHistory
from drydock.release.promote import PromoteOptions, promote
from drydock.release.push import push
from drydock.release.rollback import RollbackOptions, rollback
from drydock.release.verify import VerifyOptions, verify
from drydock.schema import fingerprint
from drydock.util.cache import Cache
from tests.support import candidates as made


class Channel:
    def __init__(self, ws, repo):
        self.ws, self.repo, self.minute = ws, repo, 0
        self.remote = Remote(Repository.parse(repo), ws.settings, write=True)

    def beside(self, suffix):
        return Channel(self.ws, f"{self.repo}-{suffix}")

    def on_another_host(self):
        return Channel(
            Workspace(self.ws.project, Cache(self.ws.cache.root / "other"), settings=self.ws.settings), self.repo
        )

    def push(self, *names, weights="1", **changes):
        """An image with a layer for each name, which has served these weights. Gives its digest."""
        layers = [made.layer(self.ws.store, name, 10) for name in names]
        digest = made.image(self.ws.store, *layers, platform=changes.get("platform", "linux/amd64")).digest
        self.minute += 1
        run, baked = made.result(digest, minute=self.minute), changes.get("baked_model")
        model = run.model.updated(revision=weights * 40, contents={"weights": fingerprint(weights)})
        asked = run.measurements.model_validate(dict(run.measurements) | {"accuracy": {"right": ["q"], "wrong": []}})
        smoke = [run.updated(model=run.model if baked else model, measurements=asked)]
        described = [{"digest": each.digest, "size": each.size, "diff_id": each.diff_id} for each in layers]
        build_records.save(self.ws, made.build_info(digest, smoke=smoke, layers=described, **changes))
        return push(self.ws, digest, self.repo).reference.name

    def promote(self, digest, **options):
        return promote(self.ws, f"{self.repo}@{digest}", PromoteOptions(**options))

    def release(self, *names, tag="", **changes):
        return self.promote(self.push(*names, **changes), tag=tag).reference.name

    def roll_back(self, target="gpu", **options):
        return rollback(self.ws, target, RollbackOptions(self.repo, **options))

    def failing(self, digest):
        checks = verify(self.ws, f"{self.repo}@{digest}", VerifyOptions(released=True)).checks
        return {check.name: check.detail for check in checks if check.status == "fail"}

    def tags(self, *names):
        return [self.remote.resolve(name) for name in names]

    @property
    def history(self):
        return ReleaseHistory(self.remote, "gpu")

    @property
    def standing(self):
        return [release.digest for release in self.history.timeline.releases]
