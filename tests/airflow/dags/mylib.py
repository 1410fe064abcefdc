"""The module beside plain_etl.py."""


def clean(orders):
    return orders.dropna()
