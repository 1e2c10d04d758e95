from seatrial.controller.quota import LONGEST_WAIT_SEC, RECOUNT_SEC, QuotaRecount


def test_nothing_waits_until_a_quota_has_refused_a_pod():
    quota = QuotaRecount()
    quota.pod_left(100)
    assert quota.seconds_left(100) == 0
    quota.has_refused = True
    assert [quota.seconds_left(now) for now in (100, 100 + RECOUNT_SEC)] == [RECOUNT_SEC, 0]


def test_pods_that_keep_leaving_do_not_hold_others_back_for_ever():
    quota, moments = QuotaRecount(has_refused=True), [100 + half / 2 for half in range(40)]
    waits = []
    for now in moments:
        quota.pod_left(now)
        waits.append(quota.seconds_left(now) > 0)
    assert waits == [now < 100 + LONGEST_WAIT_SEC for now in moments]
