// A ring all-reduce, one actor per rank. Arguments: RANKS CHUNK_BYTES BANDWIDTH_GBPS LATENCY_US.
// A mailbox is a rendezvous, so it stands for both the ready and the data signal.
#include "simgrid_ports.hpp"

static void rank(s4u::Mailbox* mine, s4u::Mailbox* right, int steps, uint64_t chunk_bytes) {
  static int chunk;
  for (int step = 0; step < steps; step++) {
    s4u::CommPtr sent = right->put_async(&chunk, chunk_bytes);
    mine->get<int>();
    sent->wait();
  }
}

int main(int argc, char** argv) {
  s4u::Engine engine(&argc, argv);
  if (argc != 5) return 2;
  const int ranks = std::stoi(argv[1]);
  const uint64_t chunk_bytes = std::stoull(argv[2]);
  const auto hosts = hosts_on_a_switch(ranks, std::stod(argv[3]), std::stod(argv[4]));
  run_and_report(engine, [&] {
    for (int me = 0; me < ranks; me++) {
      s4u::Mailbox* mine = s4u::Mailbox::by_name(std::to_string(me));
      s4u::Mailbox* right = s4u::Mailbox::by_name(std::to_string((me + 1) % ranks));
      s4u::Actor::create("rank", hosts[me], rank, mine, right, 2 * (ranks - 1), chunk_bytes);
    }
  });
}
