import pytest

from seatrial.runner.container.accounts import NotStartedError, find_account

PASSWD = b"root:x:0:0::/root:/bin/sh\r\nbroken\nodd:x:\xff:1::/:\nada:x:1000:100::/home/ada:/bin/sh\n"
GROUP = b"users:x:100:\ncrew:x:2000:bob,ada\nother:x:3000:adam\n"


@pytest.mark.parametrize(
    ("user", "account"),
    [
        ("", (0, 0, [0], "/root")),
        ("ada", (1000, 100, [100, 2000], "/home/ada")),
        ("1000", (1000, 100, [100, 2000], "/home/ada")),
        ("ada:other", (1000, 3000, [3000], "/home/ada")),
        ("4242", (4242, 0, [0], "/")),
        ("4242:7", (4242, 7, [7], "/")),
    ],
)
def test_a_user_is_read_as_docker_reads_it(user, account):
    assert find_account(user, PASSWD, GROUP) == account


@pytest.mark.parametrize("user", ["bob", "ada:nothing", "odd"])
def test_an_unknown_name_is_refused(user):
    with pytest.raises(NotStartedError, match=user.rpartition(":")[2]):
        find_account(user, PASSWD, GROUP)
