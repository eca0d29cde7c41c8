from tools.pages.pictures import pictures


def test_the_pictures_of_the_manual_are_current():
    stale = [path.name for path, picture in pictures().items() if path.read_text("utf-8") != picture.decode()]
    assert not stale, "run `make pages`"
