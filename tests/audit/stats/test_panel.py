"""The intervals of figures over many models of halves."""

import numpy as np
import pytest

from benchmarks.calibration import ridge_panel
from privaudit.audit.stats.panel import Panel, scaled


def test_the_intervals_cover_the_truth_where_each_record_moves_all_the_answers():
    panels = (ridge_panel(200, 10, 8, seed) for seed in range(150))
    found = np.array([(one.auc(0.05), one.tpr(0.01, 0.05)) for one in panels])
    true = found[:, :, 0].mean(axis=0)
    assert (((found[:, :, 1] <= true) & (true <= found[:, :, 2])).mean(axis=0) > 0.92).all()
    assert found[:, 0, 1].mean() > 0.5


def test_copies_of_a_person_add_no_precision():
    panel = ridge_panel(200, 10, 8, 0)
    assert panel.take(np.arange(200).repeat(3)).auc(0.05) == pytest.approx(panel.auc(0.05))


def test_a_few_people_who_separate_perfectly_leave_room_for_doubt():
    inside = np.tile([True, False], (5, 12))
    assert Panel(inside * 1.0, inside, np.arange(5)).auc(0.05).low < 0.75


def test_scaling_moves_only_what_is_above_chance():
    assert scaled(0.8413, 2) == pytest.approx(0.9772, abs=1e-4)
    assert scaled(0.005, 2, 0.01) == 0.005
