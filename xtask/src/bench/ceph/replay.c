/* replay TRACE URL...: plays a trace from xtask/reference/record-boot to all these iSCSI disks at once, from one
 * thread, and prints the seconds from the last login until the last answer. It overwrites their data.
 *
 * Each disk gets the requests in order and without pauses. As in a guest, a read or a flush is waited for, writes are
 * not, and a flush follows the answers to all earlier writes. Any failure ends the run. */
#include <err.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>

enum { SECTOR = 512, MOST_REQUESTS = 1 << 20, MOST_WRITES = 32, STALL_MS = 120000 };

static struct request {
    char kind;
    unsigned long start, sectors;
} trace[MOST_REQUESTS];
static size_t requests;

/* Reads are never looked at, so all disks share one buffer. */
static unsigned char written[16 << 20], read_into[sizeof written];
static struct scsi_iovec sink = {read_into, sizeof read_into};

struct disk {
    struct iscsi_context *iscsi;
    int lun, writes, waits;
    size_t next;
};

static void answered(struct iscsi_context *iscsi, int status, void *result, void *counter)
{
    struct scsi_task *task = result;
    if (status != SCSI_STATUS_GOOD || task->residual_status != SCSI_RESIDUAL_NO_RESIDUAL)
        errx(1, "a request failed: %s", iscsi_get_error(iscsi));
    scsi_free_scsi_task(task);
    --*(int *)counter;
}

/* Sends what may be sent, and says whether any answer is due. */
static int advance(struct disk *d)
{
    for (; d->next < requests && !d->waits; d->next++) {
        const struct request *r = &trace[d->next];
        if ((r->kind == 'w' && d->writes == MOST_WRITES) || (r->kind == 'f' && d->writes))
            break;
        uint32_t bytes = r->sectors * SECTOR;
        int *counter = r->kind == 'w' ? &d->writes : &d->waits;
        struct scsi_task *task;
        if (r->kind == 'r')
            task = iscsi_read16_iov_task(d->iscsi, d->lun, r->start, bytes, SECTOR, 0, 0, 0, 0, 0, answered, counter,
                                         &sink, 1);
        else if (r->kind == 'w')
            task = iscsi_write16_task(d->iscsi, d->lun, r->start, written, bytes, SECTOR, 0, 0, 0, 0, 0, answered,
                                      counter);
        else
            task = iscsi_synchronizecache10_task(d->iscsi, d->lun, 0, 0, 0, 0, answered, counter);
        if (!task)
            errx(1, "cannot send a request: %s", iscsi_get_error(d->iscsi));
        ++*counter;
    }
    return d->writes || d->waits;
}

static void load(const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        err(1, "%s", path);
    for (char line[80]; fgets(line, sizeof line, file); requests++) {
        struct request *r = &trace[requests];
        int fields = sscanf(line, "%c %lu %lu", &r->kind, &r->start, &r->sectors);
        if (fields != (r->kind == 'f' ? 1 : 3) || r->sectors > sizeof written / SECTOR || requests + 2 > MOST_REQUESTS)
            errx(1, "%s: cannot replay line %zu", path, requests + 1);
    }
    /* Whatever a target has cached must reach the cluster within the time. */
    trace[requests++].kind = 'f';
    fclose(file);
}

static struct disk log_in(const char *text)
{
    struct iscsi_context *iscsi = iscsi_create_context("iqn.2000-01.example.bench:replay");
    struct iscsi_url *url = iscsi_parse_full_url(iscsi, text);
    iscsi_set_session_type(iscsi, ISCSI_SESSION_NORMAL);
    iscsi_set_header_digest(iscsi, ISCSI_HEADER_DIGEST_NONE);
    iscsi_set_noautoreconnect(iscsi, 1);
    if (!url || iscsi_full_connect_sync(iscsi, url->portal, url->lun))
        errx(1, "cannot log in: %s", iscsi_get_error(iscsi));
    return (struct disk){.iscsi = iscsi, .lun = url->lun};
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        errx(2, "usage: replay TRACE URL...");
    load(argv[1]);
    for (size_t i = 0; i < sizeof written; i++)
        written[i] = random();
    int count = argc - 2;
    struct disk disks[count];
    struct pollfd sockets[count];
    for (int i = 0; i < count; i++)
        disks[i] = log_in(argv[i + 2]);

    for (double began = now();;) {
        int busy = 0;
        for (int i = 0; i < count; i++) {
            busy |= advance(&disks[i]);
            sockets[i] = (struct pollfd){iscsi_get_fd(disks[i].iscsi), iscsi_which_events(disks[i].iscsi), 0};
        }
        if (!busy)
            return printf("%.4f\n", now() - began) < 0;
        if (poll(sockets, count, STALL_MS) < 1)
            errx(1, "the target is silent");
        for (int i = 0; i < count; i++)
            if (sockets[i].revents && iscsi_service(disks[i].iscsi, sockets[i].revents))
                errx(1, "a connection failed: %s", iscsi_get_error(disks[i].iscsi));
    }
}
