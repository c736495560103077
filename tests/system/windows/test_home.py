import win32security as security

from tenfour.system import windows
from tests.rig.needs import need_no_wine
from tests.rig.sealed import IS_WINE


def test_a_new_home_is_open_to_the_users_sid_alone(alice, home):
    found = security.GetFileSecurity(str(home), security.DACL_SECURITY_INFORMATION)
    entries = found.GetSecurityDescriptorDacl()
    allowed = {security.ConvertSidToStringSid(entries.GetAce(n)[2]) for n in range(entries.GetAceCount())}
    system = {"S-1-5-18"} if IS_WINE else set()  # Wine lists the system everywhere.
    assert allowed == {windows.user_sid()} | system


def test_what_is_made_in_the_home_is_private_too(alice, home):
    need_no_wine("access lists that are inherited")
    alice.send("alice", "hello")
    assert not any(map(windows.is_exposed, home.rglob("*")))


def test_doctor_notices_a_home_that_is_open_to_everyone(run, home):
    run("me")
    assert not windows.is_exposed(home)
    text = f"D:P(A;;FA;;;{windows.user_sid()})(A;;FA;;;WD)"
    wide = security.ConvertStringSecurityDescriptorToSecurityDescriptor(text, security.SDDL_REVISION_1)
    security.SetFileSecurity(str(home), security.DACL_SECURITY_INFORMATION, wide)
    assert windows.is_exposed(home)
    assert "icacls" in run("doctor", status=1).stdout


def test_a_service_is_refused_with_what_to_do_instead(run):
    assert "Task Scheduler" in run("service", status=2).stderr
