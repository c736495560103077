import win32security as security

from tenfour.system import access
from tests.rig.needs import need_no_wine


def test_the_list_that_a_new_home_gets_names_the_user_alone_and_is_inherited(connect, home, monkeypatch):
    """As it is asked for, since Wine keeps no lists: it makes them up from Unix modes."""
    asked, real = [], security.SetNamedSecurityInfo
    monkeypatch.setattr(security, "SetNamedSecurityInfo", lambda *given: asked.append(given) or real(*given))
    connect("alice")
    [(path, _, parts, _, _, entries, _)] = [given for given in asked if given[5]]
    (_, flags), _, sid = entries.GetAce(0)
    assert (path, entries.GetAceCount(), security.ConvertSidToStringSid(sid)) == (str(home), 1, access.user())
    assert flags == security.OBJECT_INHERIT_ACE | security.CONTAINER_INHERIT_ACE
    assert parts & security.PROTECTED_DACL_SECURITY_INFORMATION


def test_what_is_made_in_the_home_is_private_too(alice, home):
    need_no_wine("access lists that are inherited")
    alice.send("alice", "hello")
    assert not any(map(access.is_exposed, home.rglob("*")))


def test_doctor_notices_a_home_that_is_open_to_everyone(run, home):
    run("me")
    assert not access.is_exposed(home)
    text = f"D:P(A;;FA;;;{access.user()})(A;;FA;;;WD)"
    wide = security.ConvertStringSecurityDescriptorToSecurityDescriptor(text, security.SDDL_REVISION_1)
    security.SetFileSecurity(str(home), security.DACL_SECURITY_INFORMATION, wide)
    assert access.is_exposed(home)
    assert "icacls" in run("doctor", status=1).stdout


def test_a_service_is_refused_with_what_to_do_instead(run):
    assert "Task Scheduler" in run("service", status=2).stderr
