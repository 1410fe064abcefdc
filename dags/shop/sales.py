"""From raw orders to a summary. These functions are plain pandas, so they can be tested without a DAG."""

import pandas as pd


def clean(orders: pd.DataFrame) -> pd.DataFrame:
    """Keep the paid orders, each once. The tills resend some, and spell products as they like."""
    paid = orders[orders["status"] == "paid"].drop_duplicates("order_id")
    return paid.assign(product=paid["product"].str.strip().str.lower())


def by_category(orders: pd.DataFrame, products: pd.DataFrame) -> pd.DataFrame:
    """Return the number of orders and the takings of each category."""
    if unknown := sorted(set(orders["product"]) - set(products.index)):
        raise ValueError(f"These products were ordered, but have no price: {unknown}")
    sold = orders.join(products, on="product")
    sold["cents"] = (sold["quantity"] * sold["price_cents"]).astype("int64")
    return sold.groupby("category").agg(orders=("order_id", "count"), cents=("cents", "sum"))
