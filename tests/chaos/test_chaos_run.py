from collections import Counter
from types import SimpleNamespace

from tests.chaos.audit import audit
from tests.chaos.load import Order
from tests.chaos.run import FAULTS, run


def test_no_job_is_lost_or_stranded_through_every_kind_of_fault(tmp_path):
    report = run(tmp_path, jobs=4000, seed=1)
    assert report.passed, str(report)
    assert report.finished == report.accepted == 4000
    assert set(report.faults) == set(FAULTS)


def test_without_faults_no_job_runs_twice(tmp_path):
    report = run(tmp_path, jobs=3000, seed=2, faults=False)
    assert report.passed, str(report)
    assert (report.finished, report.run_twice) == (3000, 0)


def test_the_audit_notices_each_kind_of_failure(tmp_path):
    names = ["fine", "missing", "never ran", "stuck", "twice", "early"]
    orders = [Order(n, "quick", not_before=9 if name == "early" else 0, id=name) for n, name in enumerate(names)]
    stored = {name: SimpleNamespace(state="running" if name == "stuck" else "complete") for name in names}
    del stored["missing"]
    (tmp_path / "ledger").write_text("".join(f"start {n} 0 1\nend {n} 0 2\n" for n in (0, 1, 4, 4, 5)))
    report = audit(orders, tmp_path / "ledger", stored, Counter(), 0)
    assert (len(report.lost), len(report.stranded), len(report.early), report.run_twice) == (2, 1, 1, 1)
    assert not report.passed
