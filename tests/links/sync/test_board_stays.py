import pytest

from tenfour import NotFound


def test_nothing_of_a_board_reaches_a_linked_machine(mesh, trio):
    ann, ben, _ = trio
    task = ann.task_add("The secret plan")
    ann.task_add("The next step", after=task.id)
    ann.answer(task.id, "The secret answer")
    mesh.drain()
    assert ben.task_list(all=True) == ben.history(search="secret") == []
    with pytest.raises(NotFound):
        ben.show(task.id)
