import sys

from acgr.cli.progress import track


def test_silent_without_a_terminal(capsys):
    assert list(track(iter("abc"), 3, "Reading")) == list("abc")
    assert capsys.readouterr() == ("", "")


def test_a_terminal_shows_the_description_as_text_and_stdout_stays_apart(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    for item in track(range(3), 3, "[/odd] name"):
        print(item)
    out, err = capsys.readouterr()
    assert out == "0\n1\n2\n"
    assert "[/odd] name" in err
    assert "3/3" in err
