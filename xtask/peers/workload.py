"""The leases that Blazar and Rackshare are both given."""

import datetime
from collections.abc import Iterator

HOSTS = 1000
LEASES = 2000
HOSTS_PER_REQUEST = 4
TIMED_REQUESTS = 5
HOUR = datetime.timedelta(hours=1)
WEEK_HOURS = 168


class Workload:
    """Draw `booked` first, and then each `request`. Times are in UTC."""

    def __init__(self) -> None:
        today = datetime.datetime.now(datetime.UTC).date()
        self.origin = datetime.datetime.combine(today, datetime.time()) + 48 * HOUR
        self.state = 1

    def below(self, limit: int) -> int:
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 33) % limit

    def booked(self) -> Iterator[tuple[int, datetime.datetime, datetime.datetime]]:
        """The host, start and end of each lease that is there beforehand."""
        for number in range(LEASES):
            week, host = divmod(number, HOSTS)
            start = self.origin + (WEEK_HOURS * week + self.below(96)) * HOUR
            yield host, start, start + (1 + self.below(72)) * HOUR

    def request(self) -> tuple[datetime.datetime, datetime.datetime]:
        start = self.origin + self.below(WEEK_HOURS * -(-LEASES // HOSTS)) * HOUR
        return start, start + 24 * HOUR
