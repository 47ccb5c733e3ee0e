from shop import total


def test_two_things():
    assert total(["tea", "cake"]) == 7


def test_one_thing_twice():
    assert total(["tea", "tea"]) == 6
