"""Pairs a record with another of its dataset that shows the same entity."""

from catalog.mappers.partners.choice import Partners
from catalog.mappers.partners.partner import Partner

__all__ = ["Partner", "Partners"]
