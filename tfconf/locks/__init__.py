"""What processes on one host agree on through the lease folder: who has a card, and who has which seat.

Other users can write in that folder. So nothing in it is followed, read, written or run: its files are only locked.
"""
