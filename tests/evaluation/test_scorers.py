import pytest

from dagflow.scorers import contains, exact, number


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("She buys 5, so she pays $1,250.00.", 1250),
        ("1250", "1,250"),
        ("It is **-3.5** degrees", -3.5),
        ("a loss of -$40", -40),
        ("−7", -7),
        ("pages 3-5", 5),
        ("a B-52", 52),
        ("1, 2, 3", 3),
        ("1,2345", 2345),
        ("about .5", 0.5),
        ("Done.5 are left", 5),
        ("3/4 of it", 0.75),
        ("12 m²", 12),
        (r"\boxed{1{,}250}", 1250),
        ("一共是１２５０元。", 1250),
        ("结果是-3", -3),
        ("18 eggs", "9 * 2 = 18\n#### 18"),
        (0.1 + 0.2, 0.3),
        (1e-7, "0.0000001"),
        ("25%", 25),
        ("0", 0),
    ],
)
def test_number_takes_the_last_one(answer, expected):
    assert number(answer, expected) is True
    assert number(answer, 99) is False


def test_number_fails_an_answer_with_none_or_a_near_miss():
    assert not number("I cannot say.", 0)
    assert not number("1250.01", 1250)
    assert not number("10000000001", 10**10)
    assert not number("9" * 5000, 9)


@pytest.mark.parametrize(
    ("answer", "expected", "found"),
    [
        ("The capital is  PARIS.", "Paris", True),
        ("首都是北京。", "北京", True),
        ("共有12个", 12, True),
        ("It costs $12.00.", 12, True),
        ("Ada and Bo", ["bo", "ada"], True),
        ("Ada", ["bo", "ada"], False),
        ("I don't know", "no", False),
        ("120, 1.12, 12.5 and 12,000", 12, False),
        ("Use C++.", "c++", True),
        ("abc", "a.c", False),
    ],
)
def test_contains_finds_whole_words_and_numbers(answer, expected, found):
    assert contains(answer, expected) is found


def test_exact_ignores_only_case_spacing_and_closing_marks():
    assert exact(' "New  York". ', "new york")
    assert exact("NYC", ["New York", "NYC"])
    assert exact(["a", "b"], ["a", "b"]) and not exact(["a"], ["a", "b"])
    assert exact(4, "4")
    assert not exact("It is New York", "New York")


@pytest.mark.parametrize("scorer", [exact, contains, number])
@pytest.mark.parametrize("expected", [None, "", []])
def test_a_case_that_expects_nothing_is_an_error_and_no_pass(scorer, expected):
    with pytest.raises(ValueError, match="the case"):
        scorer("anything 1", expected)


@pytest.mark.parametrize("expected", ["3)", "(3-", "#DIV/0!", "1,2,3", "1 25", "n/a"])
def test_number_does_not_guess_what_a_spreadsheet_meant(expected):
    with pytest.raises(ValueError, match="not one number"):
        number("3", expected)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("($300.00)", -300),
        (" $ (1,250.50)", -1250.5),
        ("-$300", -300),
        ("300-", -300),
        ("(12.5%)", -12.5),
        ("$1,250.00 ", 1250),
        ("1,250", 1250),
        ("0,125", 0.125),
        ("12,5", 12.5),
        ("1\u202f250,50\xa0€", 1250.5),
        ("-1.250,50 €", -1250.5),
        ("1’250.50", 1250.5),
        ("1.23E+11", 123_000_000_000),
    ],
)
def test_number_reads_a_cell_as_a_spreadsheet_shows_it(cell, value):
    assert number(f"It is {value}.", cell) and number(cell, cell)
    assert not number(f"It is {-value}.", cell)
