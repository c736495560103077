def test_what_hermes_types_into_a_background_process_is_guarded(plugin, alice, shop):
    alice.reserve("src/db.py")
    window = plugin().open("backend")
    assert "alice reserved src/db.py" in window.attempt("process", action="submit", data="rm src/db.py")
    assert window.attempt("process", action="poll", data=None) is None
