fn main() {
    ipcsnap_demo_broker::main();
}
