// Pipes and sockets with data on its way.
#include "support.h"

#include <netinet/in.h>
#include <sys/uio.h>

struct address {
    struct sockaddr_storage bytes;
    socklen_t size;
};

static struct address address_of(int socket) {
    struct address address = {.size = sizeof address.bytes};
    MUST(getsockname(socket, (struct sockaddr *)&address.bytes, &address.size) == 0);
    return address;
}

static struct ends open_loopback(int type) {
    struct sockaddr_in any_port = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int server = socket(AF_INET, type, 0);
    int client = socket(AF_INET, type, 0);
    MUST(bind(server, (struct sockaddr *)&any_port, sizeof any_port) == 0);
    if (type == SOCK_STREAM) MUST(listen(server, 1) == 0);
    struct address address = address_of(server);
    MUST(connect(client, (struct sockaddr *)&address.bytes, address.size) == 0);
    if (type == SOCK_DGRAM) return (struct ends){server, client};

    // A fixed buffer decides which writes block. The kernel doubles this, and would otherwise tune it.
    int buffer = 200000;
    MUST(setsockopt(client, SOL_SOCKET, SO_SNDBUF, &buffer, sizeof buffer) == 0);
    int accepted = accept(server, NULL, NULL);
    MUST(accepted >= 0);
    close(server);
    return (struct ends){accepted, client};
}

struct ends open_channel(enum channel channel) {
    int pair[2];
    switch (channel) {
    case TCP: return open_loopback(SOCK_STREAM);
    case UDP: return open_loopback(SOCK_DGRAM);
    case PIPE: MUST(pipe(pair) == 0); break;
    case UNIX_STREAM: MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0); break;
    case UNIX_DATAGRAM: MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0); break;
    case UNIX_PACKET: MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0); break;
    }
    return (struct ends){pair[0], pair[1]};
}

void close_channel(struct ends ends) {
    close(ends.reader);
    close(ends.writer);
}

void send_byte(struct errand *errand) {
    MUST(write(errand->descriptor, "!", 1) == 1);
}

void hold_unread_bytes(enum channel channel, enum sender sender, int size, Steps *meanwhile) {
    struct ends ends = open_channel(channel);
    char first_byte;
    MUST(write_drawn(ends.writer, size) == size);
    // Leaves the reader in the middle of a kernel buffer.
    MUST(read(ends.reader, &first_byte, 1) == 1);
    if (sender == HALF_CLOSED) MUST(shutdown(ends.writer, SHUT_WR) == 0);
    if (sender == CLOSED) close(ends.writer);
    meanwhile();

    if (sender != CLOSED) observe("one more write returned %s", describe(write_drawn(ends.writer, 7)).chars);
    if (sender == STILL_OPEN) close(ends.writer);
    observe("read %s", read_to_end(ends.reader).chars);
    if (sender == HALF_CLOSED) observe("the reply returned %s", describe(write_drawn(ends.reader, 100)).chars);
    close(ends.reader);
    if (sender == HALF_CLOSED) {
        observe("the sender read %s", read_to_end(ends.writer).chars);
        close(ends.writer);
    }
}

void hold_unread_messages(enum channel channel, int count, Steps *meanwhile) {
    struct ends ends = open_channel(channel);
    char bytes[3000];
    // Binding to no more than a family makes the kernel choose a name.
    struct sockaddr any_name = {.sa_family = AF_UNIX};
    if (channel != UDP) MUST(bind(ends.writer, &any_name, sizeof(sa_family_t)) == 0);
    struct address sender = address_of(ends.writer);
    for (int i = 0; i < count; i++) MUST(write_drawn(ends.writer, 1 + draw(sizeof bytes)) > 0);
    meanwhile();

    for (;;) {
        struct address from = {.size = sizeof from.bytes};
        long size = recvfrom(ends.reader, bytes, sizeof bytes, MSG_DONTWAIT, (void *)&from.bytes, &from.size);
        if (size <= 0) break;
        bool is_sender = from.size == sender.size && memcmp(&from.bytes, &sender.bytes, from.size) == 0;
        observe("%ld bytes with sum %08x, sender %s", size, checksum(bytes, size), same(is_sender));
    }
    observe("then %s", describe(-errno).chars);
    close_channel(ends);
}

static void drain(struct errand *errand) {
    errand->report = read_to_end(errand->descriptor);
}

void write_to_slow_reader(enum channel channel, bool gathered, int size, int ms) {
    struct ends ends = open_channel(channel);
    struct errand reader = {.delay_ms = ms, .run = drain, .descriptor = ends.reader};
    char *bytes = malloc(size);
    fill(bytes, size);
    int split = draw(size);
    struct iovec parts[] = {{bytes + split, size - split}, {bytes, split}};
    start_errand(&reader);
    long result = outcome(gathered ? writev(ends.writer, parts, 2) : write(ends.writer, bytes, size));
    close(ends.writer);
    finish_errand(&reader);
    observe("returned %s, and the reader got %s", describe(result).chars, reader.report.chars);
    close(ends.reader);
    free(bytes);
}

static void send_rest(struct errand *errand) {
    MUST(write_drawn(errand->descriptor, errand->size) == errand->size);
}

void receive_from_slow_writer(enum channel channel, int size, int ms) {
    struct ends ends = open_channel(channel);
    int first_part = 1 + draw(size - 1);
    struct errand writer = {.delay_ms = ms, .run = send_rest, .descriptor = ends.writer, .size = size - first_part};
    char *bytes = calloc(size, 1);
    MUST(write_drawn(ends.writer, first_part) == first_part);
    start_errand(&writer);
    long result = outcome(recv(ends.reader, bytes, size, MSG_WAITALL));
    observe("returned %s with sum %08x", describe(result).chars, checksum(bytes, size));
    finish_errand(&writer);
    close_channel(ends);
    free(bytes);
}
