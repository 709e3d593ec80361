import pytest


def pytest_addoption(parser):
    parser.addoption("--data", help="a folder with sgd.jsonl, crosswoz.jsonl and tau_airline.jsonl")


@pytest.fixture
def data(request):
    return request.config.getoption("--data")
