import json


def total(items):
    with open("/var/lib/pricelist/prices.json") as file:
        prices = json.load(file)
    return sum(prices[item] for item in set(items))
