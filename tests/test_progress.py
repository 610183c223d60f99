from keras_constraints import progress


def test_only_lasting_work_shows_a_bar(monkeypatch, capsys):
    assert list(progress.progress("Counting", range(3))) == [0, 1, 2]
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    with progress.progress("Counting", total=7) as bar:
        bar.update(7)
    printed = capsys.readouterr()
    assert "Counting" in printed.err and "/7" in printed.err and not printed.out
